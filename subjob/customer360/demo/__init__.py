"""The demo shop and its Logistics API, with synthetic data."""

"""The steps of Customer 360 and of the daily load."""

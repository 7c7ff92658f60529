"""The Logistics API's client. It gets the answer for each customer, and has no cache or fallback."""

from subjob.customer360.logistics.api import LIMITS, LogisticsClient
from subjob.customer360.logistics.lookup import fetch_rates, probe_api
from subjob.customer360.logistics.replies import RATES, LookupStatus

__all__ = ["LIMITS", "RATES", "LogisticsClient", "LookupStatus", "fetch_rates", "probe_api"]

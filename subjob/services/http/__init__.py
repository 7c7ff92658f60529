"""The one HTTP client: logins, retries, throttling and limits, for one call or for many at once."""

from subjob.services.http.calls import CallError, HttpCall, HttpLimits, HttpReply
from subjob.services.http.client import HttpClient
from subjob.services.http.web_service import WebService
from subjob.services.http.workers import HttpWorkers

__all__ = ["CallError", "HttpCall", "HttpClient", "HttpLimits", "HttpReply", "HttpWorkers", "WebService"]

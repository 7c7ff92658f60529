"""The Logistics API's contract, and the two calls to it."""

import json
from dataclasses import KW_ONLY, dataclass, field, replace
from urllib.parse import quote

from subjob.configuration.services import Service
from subjob.configuration.settings import Settings
from subjob.customer360.logistics.replies import (
    UNKNOWN,
    RateAnswer,
    ReplyFields,
    parse_bulk_reply,
    parse_single_reply,
)
from subjob.customer360.settings import API_BULK_PATH, API_PATH, ApiSettings
from subjob.services.http import CallError, HttpCall, HttpClient, HttpLimits, HttpReply

LIMITS = HttpLimits(concurrency=32, timeout=15, longest_wait=120, redirects=0)
REPLY_BYTES = 1_000_000
REPLY_BYTES_PER_ID = 4_000  # in addition, for a bulk reply


@dataclass(frozen=True)
class LogisticsClient:
    service: Service
    _: KW_ONLY
    limits: HttpLimits = LIMITS
    batch_size: int = 1_000
    path: str = API_PATH
    bulk_path: str | None = API_BULK_PATH
    fields: ReplyFields = field(default_factory=ReplyFields)

    @classmethod
    def from_settings(cls, settings: Settings) -> LogisticsClient:
        """Use the default contract, or only the rate and the fields that api_field names."""
        keys = settings.section(ApiSettings)
        is_default = keys.api_path is None and not keys.api_field
        fields = ReplyFields(None, None)._replace(**keys.api_field)
        return cls(
            settings.service("logistics"),
            limits=replace(LIMITS, concurrency=keys.api_concurrency),
            batch_size=keys.api_batch_size,
            path=keys.api_path or API_PATH,
            bulk_path=keys.api_bulk_path or (None if keys.api_path else API_BULK_PATH),
            fields=ReplyFields() if is_default else fields,
        )

    def fetch_one(self, client: HttpClient, customer_id: str) -> RateAnswer:
        # Servers and proxies resolve dots, even encoded ones, so the call would reach another path.
        if customer_id in ("", ".", "..") or len(customer_id) > 1_000:
            raise CallError("the id can't be put in a URL")
        answer = client.run_with_retries(lambda: self.fetch_without_retry(client, customer_id))
        if answer is UNKNOWN and ("/" in customer_id or "\\" in customer_id):
            raise CallError("HTTP 404, which many servers give for any id with a slash")
        return answer

    def fetch_without_retry(self, client: HttpClient, customer_id: str) -> RateAnswer:
        url = client.web.build_url(self.path).replace("{id}", quote(customer_id, safe=""))
        reply = client.send(HttpCall("GET", url, max_bytes=REPLY_BYTES))
        if reply.status == 404:
            return UNKNOWN
        return parse_single_reply(_get_body(reply), customer_id, self.fields)

    def fetch_bulk(self, client: HttpClient, ids: list[str]) -> list[RateAnswer]:
        url = client.web.build_url(self.bulk_path or "")
        max_bytes = REPLY_BYTES + REPLY_BYTES_PER_ID * len(ids)

        def send_request() -> list[RateAnswer]:
            reply = client.send(HttpCall("POST", url, json.dumps(ids).encode(), max_bytes=max_bytes))
            if reply.status in (404, 405, 501):
                client.circuit_breaker.open_circuit("the API has no bulk endpoint")
            return parse_bulk_reply(_get_body(reply), ids, self.fields)

        return client.run_with_retries(send_request)


def _get_body(reply: HttpReply) -> bytes:
    if reply.status // 100 == 3:
        raise CallError(f"HTTP {reply.status}, a redirect: check api_base_url")
    if reply.raise_for_status().status != 200:
        raise CallError(f"HTTP {reply.status}")
    return reply.body

"""Looking up refund rates, in the API or by a custom function.

The API gets bulk calls for many ids, and GETs for the ids that those leave unanswered.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from decimal import Decimal, InvalidOperation
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subjob.configuration.masking import mask
from subjob.customer360.custom_functions import RatesFunction, get_function_name
from subjob.customer360.logistics.api import LogisticsClient
from subjob.customer360.logistics.replies import (
    RATES,
    UNKNOWN,
    LookupStatus,
    RateAnswer,
    build_answer_table,
    build_failure,
)
from subjob.errors import ServiceError, SubjobError, UsageError
from subjob.services.http import CallError, HttpClient, HttpWorkers, WebService

MAX_IDS_BY_GET = 500
SAMPLE_SIZE = 50  # of the ids that bulk replies omit

Indices = NDArray[np.intp]  # into the ids


def fetch_rates(
    api: LogisticsClient, ids: pa.Array, on_progress: Callable[[int], object] = lambda _: None
) -> pa.Table:
    """Return one row of RATES for each id, in order. Only a refused token raises.

    `on_progress` is called in the caller's thread, with the number of ids newly answered.
    """
    lookup = _RateLookup(api, ids, on_progress)
    indices = np.arange(len(ids))
    if len(indices) <= MAX_IDS_BY_GET or not api.bulk_path:
        lookup.fetch_singly(indices)
    else:
        omitted, unanswered = lookup.post_until_no_progress(indices)
        lookup.reset_circuit_breaker()
        lookup.confirm_unknown(omitted)
        lookup.fetch_singly(unanswered)
    return lookup.build_table()


def probe_api(api: LogisticsClient, customer_id: str = "C001") -> str:
    """Make one call and describe its result, or raise ServiceError."""
    try:
        with HttpClient(WebService(api.service, api.limits)) as client:
            answer = api.fetch_without_retry(client, customer_id)
    except CallError as error:
        raise ServiceError(
            f"The Logistics API gave no usable reply: {error}.",
            "Check api_base_url, api_path and api_field, and that the API is up.",
            id="api.invalid_reply",
            service="logistics",
            status=error.status,
        ) from None
    if answer is UNKNOWN:
        return f"reached, but it doesn't know {customer_id} (HTTP 404, as a wrong path would also give)"
    return f"answers for {customer_id}"


class _RateLookup:
    def __init__(self, api: LogisticsClient, ids: pa.Array, on_progress: Callable[[int], object]) -> None:
        self._api, self._workers = api, HttpWorkers(WebService(api.service, api.limits))
        chunks = ids if isinstance(ids, pa.ChunkedArray) else [ids]
        self._ids = pa.chunked_array(chunks).cast(pa.string()).combine_chunks()
        self._on_progress = on_progress
        # Customers share few different answers, so each row holds only its answer's code.
        self._codes = defaultdict(count(1).__next__, {UNKNOWN: 0})
        self._answers = np.zeros(len(ids), np.int32)

    def build_table(self) -> pa.Table:
        answers = build_answer_table(list(self._codes)).take(self._answers)
        return answers.add_column(0, RATES.field(0), self._ids)

    def post_until_no_progress(self, indices: Indices) -> tuple[Indices, Indices]:
        """Return the indices that the replies keep omitting, and those whose batches failed."""
        unanswered = [indices[:0]]
        while len(indices):
            size = self._api.batch_size
            batches = [indices[start : start + size] for start in range(0, len(indices), size)]
            omitted, answered_count = [indices[:0]], 0
            with closing(self._workers.run(self._fetch_batch, batches)) as replies:
                for batch, answers in replies:
                    if answers is None:
                        unanswered.append(batch)
                        continue
                    self._answers[batch] = list(map(self._codes.__getitem__, answers))
                    omitted.append(batch[self._answers[batch] == self._codes[UNKNOWN]])
                    answered_count += (batch_count := len(batch) - len(omitted[-1]))
                    self._on_progress(batch_count)
            # Reversed, for an API that reads only the start of a long list.
            indices = np.concatenate(omitted)[::-1]
            if not answered_count:
                break
        return indices, np.concatenate(unanswered)

    def reset_circuit_breaker(self) -> None:
        self._workers.circuit_breaker = self._workers.circuit_breaker.copy_for_endpoint()

    def confirm_unknown(self, indices: Indices) -> None:
        """Treat ids that the bulk replies omitted as unknown only if GET confirms it for a sample."""
        indices = _shuffle_indices(np.sort(indices))
        sample, remaining = indices[:SAMPLE_SIZE], indices[SAMPLE_SIZE:]
        self.fetch_singly(sample)
        if (self._answers[sample] == self._codes[UNKNOWN]).all():
            self._on_progress(len(remaining))
        else:
            self.fetch_singly(remaining)

    def fetch_singly(self, indices: Indices) -> None:
        # Shuffled, so that a run of broken records doesn't look like an outage.
        indices = _shuffle_indices(indices)
        with closing(self._workers.run(self._fetch_answer, indices.data)) as replies:
            for index, answer in replies:
                self._answers[index] = self._codes[answer]
                self._on_progress(1)

    def _fetch_answer(self, client: HttpClient, index: int) -> RateAnswer:
        try:
            return self._api.fetch_one(client, self._ids[index].as_py() or "")
        except CallError as error:
            return build_failure(error)

    def _fetch_batch(self, client: HttpClient, indices: Indices) -> list[RateAnswer] | None:
        try:
            return self._api.fetch_bulk(client, self._ids.take(indices).to_pylist())
        except CallError:
            return None


def _shuffle_indices(indices: Indices) -> Indices:
    return np.random.default_rng(0).permutation(indices)


def call_rates_function(
    function: RatesFunction,
    batch_size: int,
    ids: pa.Array,
    on_progress: Callable[[int], object] = lambda _: None,
) -> pa.Table:
    """Like `fetch_rates`. An exception fails the lookups of its batch."""
    batches = [build_answer_table([])]
    for start in range(0, len(ids), batch_size):
        answers = _call_for_batch(function, ids[start : start + batch_size].to_pylist())
        batches.append(build_answer_table(answers))
        on_progress(len(answers))
    return pa.concat_tables(batches).add_column(0, RATES.field(0), ids)


def _call_for_batch(function: RatesFunction, ids: list[str]) -> list[RateAnswer]:
    name = get_function_name(function)
    try:
        rates = function(list(ids))
    except Exception as error:
        if isinstance(error, SubjobError) and not isinstance(error, ServiceError):
            raise  # a missing setting or a cancelled run, for example
        text = mask(str(error)).partition("\n")[0][:200].rstrip(".")
        return [build_failure(f"{name} raised {type(error).__name__}: {text}")] * len(ids)
    if not isinstance(rates, Mapping) or rates.keys() - ids:
        raise UsageError(
            f"The rates function {name} must return a dict whose keys are among the ids that it was given.",
            'Keep each id as the same text, such as {"C001": "0.083"}.',
            id="rates_function.invalid_result",
        )
    return [_parse_rate(rates.get(customer_id)) for customer_id in ids]


def _parse_rate(rate: object) -> RateAnswer:
    if rate is None:
        return UNKNOWN
    with suppress(InvalidOperation):
        if 0 <= (number := Decimal(str(rate))) <= 1:  # a customer with a rate has had an order
            return RateAnswer(LookupStatus.ANSWERED, None, 1, str(number))
    return build_failure("the rate is not a number from 0 to 1")

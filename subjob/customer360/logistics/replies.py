"""Parsing the API's replies. An ambiguous reply is a failure, never a rate."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from subjob.services.http import CallError


class LookupStatus(StrEnum):
    ANSWERED = "answered"
    UNKNOWN = "unknown"  # a 404, or omitted from every bulk reply
    FAILED = "failed"


class RateAnswer(NamedTuple):
    outcome: LookupStatus
    reason: str | None = None  # why it failed; it never quotes the reply or the token
    total_orders: int | None = None
    refund_rate: str | None = None  # the number's text as sent, so that `Decimal` reads it exactly


ANSWERS = pa.schema(zip(RateAnswer._fields, [pa.string(), pa.string(), pa.int64(), pa.string()], strict=True))
RATES = ANSWERS.insert(0, pa.field("customer_id", pa.string()))
UNKNOWN = RateAnswer(LookupStatus.UNKNOWN)

_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,60})?([eE][-+]?[0-9]{1,3})?")


class ReplyFields(NamedTuple):
    """The name or the path, such as stats.rate, of each value in a record. None if it is absent."""

    customer_id: str | None = "customer_id"
    total_orders: str | None = "total_orders"
    refund_rate: str = "refund_rate"


def build_failure(reason: object) -> RateAnswer:
    return RateAnswer(LookupStatus.FAILED, str(reason))


def build_answer_table(answers: list[RateAnswer]) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(answers, pa.struct(ANSWERS)))


def parse_single_reply(body: bytes, customer_id: str, fields: ReplyFields) -> RateAnswer:
    record = _parse_json(body)
    if not isinstance(record, dict):
        raise CallError("the reply is not a customer's record")
    if fields.customer_id and (reply_id := _extract_values([record], fields.customer_id)[0]) != customer_id:
        if reply_id is None:
            raise CallError(f"the reply has no {fields.customer_id}")
        raise CallError("the reply is another customer's record")
    try:
        [answer] = _parse_answers([record], fields)
    except TypeError:
        raise CallError("the reply has a list or an object in place of a number") from None
    if answer.outcome is LookupStatus.FAILED:
        raise CallError(answer.reason or "")
    return answer


def parse_bulk_reply(body: bytes, ids: list[str], fields: ReplyFields) -> list[RateAnswer]:
    """Return the answers in the order of `ids`. An omitted id is UNKNOWN."""
    records = _parse_json(body)
    if not isinstance(records, list):
        raise CallError("the reply is not a list")
    try:
        reply_ids = _extract_values(records, fields.customer_id or "customer_id")
        answers = _parse_answers(records, fields)
        if reply_ids == ids:
            return answers
        answer_by_id = dict(zip(reply_ids, answers, strict=True))
    except TypeError, AttributeError:
        raise CallError("the reply is not a list of customers' records") from None
    if answer_by_id.keys() - ids:
        raise CallError("the reply holds another customer's record")
    if len(answer_by_id) < len(reply_ids) and list(map(answer_by_id.get, reply_ids)) != answers:
        raise CallError("the reply holds two different records of one customer")
    return [answer_by_id.get(customer_id, UNKNOWN) for customer_id in ids]


def _parse_json(body: bytes) -> Any:
    """Numbers stay text: as a float, 0.20000000000000001 would be 0.2."""
    try:
        return json.loads(body, parse_float=str, parse_int=str, parse_constant=str)
    except ValueError, RecursionError:
        raise CallError("the reply is not JSON") from None


def _extract_values(records: list[Any], path: str) -> list[Any]:
    """Return each record's value at `path`, or None."""
    first, *nested_names = path.split(".")
    values = [record.get(first) for record in records]
    for name in nested_names:
        values = [value.get(name) if isinstance(value, dict) else None for value in values]
    return values


def _parse_answers(records: list[Any], fields: ReplyFields) -> list[RateAnswer]:
    # Without a count of orders, a customer who has a rate has had an order.
    orders = _extract_values(records, fields.total_orders) if fields.total_orders else ["1"] * len(records)
    rates = _extract_values(records, fields.refund_rate)
    return list(map(_build_answer_parser(fields), orders, rates, strict=True))


@cache
def _build_answer_parser(fields: ReplyFields) -> Callable[[Any, Any], RateAnswer]:
    @lru_cache(maxsize=2**16)  # many customers have the same values
    def parse_answer(total_orders: Any, refund_rate: Any) -> RateAnswer:
        orders, rate = _parse_number(total_orders), _parse_number(refund_rate)
        if rate is None:
            return build_failure(f"{fields.refund_rate} is missing or not a number")
        if not 0 <= rate <= 1:
            return build_failure(f"{fields.refund_rate} is outside 0..1")
        if orders is None or not 0 <= orders < 2**31 or orders != int(orders):
            return build_failure(f"{fields.total_orders} is missing or not a count")
        return RateAnswer(LookupStatus.ANSWERED, None, int(orders), refund_rate)

    return parse_answer


def _parse_number(value: Any) -> Decimal | None:
    return Decimal(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else None

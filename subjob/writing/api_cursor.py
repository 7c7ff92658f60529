"""Asking an API only for the records from a cursor onwards, and finding the next cursor in them."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from itertools import chain

from subjob.errors import InputError, UsageError, suggest_name
from subjob.files.formats.records import JsonNumber
from subjob.schemas.date_patterns import DatePattern
from subjob.services.api import ApiRequest
from subjob.sources.records import RecordSpool
from subjob.writing.cursors import (
    CursorValue,
    find_highest_non_outlier,
    get_upper_bound,
    is_comparable,
    is_lower,
    parse_value,
)

_PLACEHOLDER = re.compile(r"\{since(?::([^{}]+))?\}")  # the group is the format
_EPOCH_UNITS = {"epoch": 1, "epoch_ms": 1_000}  # per second
# The zone in which an API reads a local time is unknown. In these extreme zones, the load starts too early.
_WESTMOST_ZONE, _EASTMOST_ZONE = timezone(timedelta(hours=-12)), timezone(timedelta(hours=14))


def check_since_parameter(request: ApiRequest, since: str | None, since_param: str | None) -> None:
    if bool(since) != bool(since_param):
        raise UsageError(
            "since and since_param must be set together.",
            "Set since to the field that tells when a record changed, and since_param to the API's "
            "parameter that filters by it, such as updated_since.",
            id="parameter.missing",
            parameter="since_param" if since else "since",
        )
    name, _, template = (since_param or "").partition("=")
    if not template:
        return
    if not (formats := _PLACEHOLDER.findall(template)):
        raise UsageError(
            "since_param has a value without {since}.",
            "Write it like q=updated>{since}.",
            id="since_param.placeholder_missing",
            parameter="since_param",
        )
    for pattern in (text for text in formats if text and text not in _EPOCH_UNITS):
        if not DatePattern(pattern).has_date:
            raise UsageError(
                f"The pattern {pattern} in since_param has no date.",
                "Write it like yyyy/MM/dd.",
                id="since_param.pattern_without_date",
                parameter="since_param",
            )
    request_value = str(request.parameters.get(name, ""))
    template_regex = r"\S+(?: [\d:]+)?".join(map(re.escape, _PLACEHOLDER.split(template)[::2]))
    if request_value not in template and not re.fullmatch(template_regex, request_value):
        raise UsageError(
            f"From the second load on, since_param would replace the request's own {name}.",
            "Repeat that condition in since_param, beside {since}.",
            id="since_param.replaces_filter",
            parameter="since_param",
        )


def build_since_request(request: ApiRequest, since_param: str, value: CursorValue) -> ApiRequest:
    """Return the request for `value` and higher ones, with a margin, as some APIs compare with >."""
    name, _, template = since_param.partition("=")
    if placeholder := _PLACEHOLDER.fullmatch(template or "{since}"):  # a number stays one in a JSON body
        return request.with_parameter(name, _format_value(value, placeholder[1]))
    text = _PLACEHOLDER.sub(lambda match: _format_value(value, match[1]), template)
    return request.with_parameter(name, text)


def _format_value(value: CursorValue, value_format: str | None) -> str:
    if isinstance(value, Decimal):
        if value_format and value_format not in _EPOCH_UNITS:
            raise UsageError(
                f"since_param has the format {value_format}, but the field in since holds numbers.",
                "Write {since} with no format, or set since to a field with dates or timestamps.",
                id="since_param.format_for_number",
                parameter="since_param",
            )
        return JsonNumber(max(0, int(value) - 1) if value >= 0 else int(value) - 1)
    if isinstance(value, datetime):
        timestamp = (value.astimezone(UTC) if value.tzinfo else value) - timedelta(seconds=1)
        iso_text = timestamp.isoformat(timespec="seconds").replace("+00:00", "Z")
    else:
        timestamp = datetime.combine(value - timedelta(days=1), time.min)
        iso_text = timestamp.date().isoformat()
    if not value_format:
        return iso_text
    instant = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=_EASTMOST_ZONE)
    if value_format in _EPOCH_UNITS:
        return JsonNumber(max(0, int(instant.timestamp())) * _EPOCH_UNITS[value_format])
    if (pattern := DatePattern(value_format)).has_zone:
        return pattern.format(instant)
    # A day without a time may be compared with >, which would skip that day.
    margin = timedelta(days=0 if pattern.has_time else 1)
    return pattern.format((instant.astimezone(_WESTMOST_ZONE) if timestamp.tzinfo else timestamp) - margin)


def find_highest_value(
    records: RecordSpool, field: str, previous_highest: CursorValue | None, zone: tzinfo
) -> CursorValue | None:
    """Return the field's highest plausible value. `previous_highest` is that of the earlier loads."""
    # After a load that found the field, all records may omit it.
    if records.record_count and field not in records.names and previous_highest is None:
        raise InputError(
            f"The records of {records.source_name} have no {field}.",
            suggest_name(field, records.names),
            id="column.not_found",
            column=field,
        )
    values = _iter_values(records, field)
    if (first := next(values, None)) is None:
        return None
    values = chain([first], values)
    if latest := get_upper_bound(first, zone):
        return max((value for value in values if not is_lower(latest, value)), default=None)
    return find_highest_non_outlier(
        value for value in chain(values, [previous_highest]) if isinstance(value, Decimal)
    )


def count_missing(records: RecordSpool, field: str) -> int:
    return sum(cells.columns[0].null_count for cells in records.scan([field]))


def _iter_values(records: RecordSpool, field: str) -> Iterator[CursorValue]:
    first = None
    for cells in records.scan([field]):
        for index, text in enumerate(cells.columns[0].to_pylist()):
            if text is None:
                continue
            try:
                value = parse_value(text)
            except ValueError:
                value = None
            first = value if first is None else first
            if value is None or first is None or not is_comparable(value, first):
                raise InputError(
                    f"Record {cells.rows[index].as_py():,} of {records.source_name}: the values of {field} "
                    "are not all numbers, or all dates or timestamps of one kind in ISO format.",
                    "Set since to a field whose value grows whenever a record changes.",
                    id="cursor.invalid_value",
                    column=field,
                    row=cells.rows[index].as_py(),
                )
            yield value

"""Reading rows through any driver, and checking that the driver returned them exactly."""

import re
from collections.abc import Generator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from subjob.databases.generic.values import check_supported_type, to_text_array
from subjob.databases.session import Session, fetch_in_batches
from subjob.errors import SubjobError, UsageError
from subjob.schemas.physical import PhysicalColumn, PhysicalType
from subjob.schemas.text import ValueConversionError, build_text_schema

DriverRows = Sequence[Sequence[Any]]

_QUERY_KINDS: dict[type, PhysicalType] = {
    bool: PhysicalType.BOOLEAN,
    int: PhysicalType.INTEGER,
    Decimal: PhysicalType.DECIMAL,
    float: PhysicalType.FLOAT,
    date: PhysicalType.DATE,
    time: PhysicalType.TIME,
    datetime: PhysicalType.TIMESTAMP,
    bytes: PhysicalType.BINARY,
    bytearray: PhysicalType.BINARY,
    memoryview: PhysicalType.BINARY,
}
_TEMPORAL_TYPES = (date, time, timedelta)
_TIME_PATTERN = r"[:.]\d\d[:.]\d\d"
_FRACTION = re.compile(rf"{_TIME_PATTERN}[.,](\d+)")
_ZONE = re.compile(rf"{_TIME_PATTERN}(?:[.,]\d+)? ?(?:[AP]M ?)?(?:[-+]\d\d|(?![AP]M)[A-Za-z])")
_UNREPRESENTABLE = re.compile(r"(?i)inf|BC|\d (?:year|mon)")
_FLOAT_DIGITS = 15  # any decimal number of this many digits survives as a float


def build_exact_cast(db: Session, field: PhysicalColumn, column: str) -> str:
    if field.kind is PhysicalType.FLOAT and field.size == 32:  # servers print it with too few digits
        return _build_cast(db, column, _get_double_type(db))
    if field.kind is PhysicalType.JSON:  # drivers parse it
        return _build_cast(db, column, sa.Text())
    return column


def _get_double_type(db: Session) -> sa.types.TypeEngine[Any]:
    """MariaDB's CAST lacks the standard name, and Firebird lacks the short one."""
    return sa.Double() if db.engine in ("mysql", "mariadb") else sa.DOUBLE_PRECISION()


def _build_cast(db: Session, column: str, target_type: sa.types.TypeEngine[Any]) -> str:
    return db.render(sa.cast(sa.literal_column("_column_"), target_type)).replace("_column_", column)


def to_text_columns(
    fields: Sequence[PhysicalColumn], rows: DriverRows, is_declared: bool = True
) -> list[pa.Array]:
    try:
        columns = zip(fields, zip(*rows, strict=True), strict=True)
        return [to_text_array(field, values, is_declared) for field, values in columns]
    except ValueConversionError as error:
        if error.row is not None:
            error.values = {field.name: value for field, value in zip(fields, rows[error.row], strict=True)}
        raise


def check_column_count(actual: int, expected: int) -> None:
    if actual != expected:
        cause = f"The query returns {actual} columns, and its schema has {expected}."
        raise UsageError(cause, id="query.wrong_column_count", count=actual)


def iter_batches(
    db: Session, sql: str, fields: Sequence[PhysicalColumn], is_declared: bool
) -> Generator[pa.RecordBatch]:
    """Yield a query's rows as text. After the last one, raise if the driver has changed any value."""
    for field in fields:
        check_supported_type(field)
    schema, unverified = build_text_schema(fields), dict[int, bool]()
    with db.stream_result(sql) as result:
        names = [column[0] for column in result.cursor.description]
        check_column_count(len(names), len(fields))
        for rows in fetch_in_batches(result):
            for position in set(range(len(fields))) - set(unverified):
                value = next((row[position] for row in rows if row[position] is not None), None)
                if isinstance(value, _TEMPORAL_TYPES) or (isinstance(value, float) and not is_declared):
                    unverified[position] = isinstance(value, float)
            yield pa.RecordBatch.from_arrays(to_text_columns(fields, rows, is_declared), schema=schema)
    if unverified:
        _compare_with_server_text(db, sql, names, unverified, fields)


def _compare_with_server_text(
    db: Session, sql: str, names: list[str], unverified: dict[int, bool], fields: Sequence[PhysicalColumn]
) -> None:
    """Read the temporal values and floats again, each with the text that the server prints for it.

    Drivers truncate nanoseconds, drop time zones and convert decimals to floats, without reporting it.
    """

    def build_columns(aliases: list[str]) -> str:
        columns = []
        for position, is_float in unverified.items():
            alias = aliases[position]
            as_double = _build_cast(db, alias, _get_double_type(db)) if is_float else "0"
            columns += [alias, _build_cast(db, alias, sa.String(100)), as_double]
        return ", ".join(columns)

    try:
        with db.stream_result(db.build_select_from_query(sql, names, build_columns)) as result:
            for row in chain.from_iterable(fetch_in_batches(result)):
                for offset, position in enumerate(unverified):
                    if reason := _describe_loss(*row[3 * offset : 3 * offset + 3]):
                        raise ValueConversionError(reason, column=fields[position].name)
    except SubjobError as error:
        if not error.remedy:
            error.remedy = "The query must also work as a subquery. Give each column its own name."
        raise


def _describe_loss(value: Any, server_text: str | None, as_double: Any) -> str | None:
    """Return how the driver's value differs from the server's, or None."""
    if value is None or server_text is None:
        return None
    if isinstance(value, float):
        is_exact = _is_exact_float(value, server_text, float(as_double))
        return None if is_exact else "the driver rounds the number"
    if _UNREPRESENTABLE.search(server_text):
        return "the driver has no exact form for the value"
    microseconds = (
        abs(value).microseconds if isinstance(value, timedelta) else getattr(value, "microsecond", 0)
    )
    fraction = _FRACTION.search(server_text)
    if fraction and not f"{microseconds:06}".startswith(fraction[1].rstrip("0")):
        return "the driver truncates the fraction of the second"
    if _ZONE.search(server_text) and not getattr(value, "tzinfo", None):
        return "the driver drops the time zone"
    return None


def _is_exact_float(value: float, server_text: str, as_double: float) -> bool:
    if not np.isfinite(value):
        return True
    if value != as_double and (
        abs(value) > np.finfo(np.float32).max or float(np.float32(value)) != as_double
    ):
        return False
    try:
        number = Decimal(server_text.strip())
    except InvalidOperation:
        return False
    digits = len("".join(map(str, number.as_tuple().digits)).rstrip("0"))
    return digits <= _FLOAT_DIGITS or number in (Decimal(repr(value)), Decimal(f"{value:.{digits - 1}e}"))


def profile_query(db: Session, sql: str) -> list[PhysicalColumn]:
    """Drivers describe a result's columns too loosely, so this reads all its values."""
    with db.stream_result(sql) as result:
        profiles = [_ColumnProfile(name) for name in result.keys()]  # noqa: SIM118 (it is no dict)
        for rows in fetch_in_batches(result):
            for profile, values in zip(profiles, zip(*rows, strict=True), strict=True):
                profile.add([value for value in values if value is not None])
    return [profile.build_field() for profile in profiles]


class _ColumnProfile:
    def __init__(self, name: str) -> None:
        self._name = name
        self._kinds: set[PhysicalType] = set()
        self._integer_digits = self._scale = 0

    def add(self, values: list[Any]) -> None:
        for python_type, sample in {type(value): value for value in values}.items():
            if getattr(sample, "tzinfo", None):
                self._kinds.add(PhysicalType.TIMESTAMPTZ if python_type is datetime else PhysicalType.TEXT)
            else:
                self._kinds.add(_QUERY_KINDS.get(python_type, PhysicalType.TEXT))
        for number in (value for value in values if type(value) in (int, Decimal)):
            if type(number) is int and -(2**63) <= number < 2**63:
                continue
            _, digits, exponent = Decimal(number).as_tuple()
            self._kinds.add(PhysicalType.DECIMAL if isinstance(exponent, int) else PhysicalType.TEXT)
            if isinstance(exponent, int):
                self._integer_digits = max(self._integer_digits, len(digits) + exponent)
                self._scale = max(self._scale, -exponent)

    def build_field(self) -> PhysicalColumn:
        if self._kinds - {PhysicalType.INTEGER} == {PhysicalType.DECIMAL}:
            precision = max(38, self._integer_digits + self._scale)
            return PhysicalColumn(self._name, PhysicalType.DECIMAL, precision, self._scale)
        kind = next(iter(self._kinds)) if len(self._kinds) == 1 else PhysicalType.TEXT
        return PhysicalColumn(self._name, kind)

"""Values as text and back, a whole column at a time, for files and databases alike."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.schemas.logical import MAX_DIGITS, is_binary_type
from subjob.schemas.physical import PhysicalColumn, PhysicalType

NOT_UNICODE = "the text is not valid Unicode"

_SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class ValueConversionError(Exception):
    """A value of a batch that can't be read or written. The caller adds the table and key."""

    def __init__(self, reason: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.row, self.column = reason, row, column
        self.values: dict[str, Any] = {}  # of that row, by column, as far as they are known


def raise_if_any(is_invalid: pa.Array, reason: str, column: str | None = None) -> None:
    if pc.any(is_invalid).as_py():
        raise ValueConversionError(reason, pc.index(is_invalid, True).as_py(), column)


def cast_values(values: pa.Array, to: pa.DataType, reason: str, column: str | None = None) -> pa.Array:
    """Apply Arrow's safe cast. The error has the row of the first value that fails it."""
    try:
        return values.cast(to)
    except pa.ArrowInvalid:
        low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            values[low:middle].cast(to)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    raise ValueConversionError(reason, low, column)


def map_where(
    values: pa.Array, mask: pa.Array, function: Callable[[Any], Any], source: pa.Array = None
) -> pa.Array:
    """Replace the values in `mask` with the result of `function`, called on them or on those of `source`."""
    if not pc.any(mask).as_py():
        return values
    mask = mask.fill_null(False)
    results = [function(value) for value in (values if source is None else source).filter(mask).to_pylist()]
    return pc.replace_with_mask(values, mask, pa.array(results, values.type))


def map_distinct(values: pa.Array, function: Callable[[Any], Any], to: pa.DataType) -> pa.Array:
    """Call a Python function once for each distinct value. A null stays null."""
    distinct = values.dictionary_encode()
    return pa.array(map(function, distinct.dictionary.to_pylist()), to).take(distinct.indices)


def count_max_digits(plain_numbers: pa.Array) -> tuple[int, int]:
    """Return the maximum number of digits before the point, and after it."""
    lengths, points = pc.binary_length(plain_numbers), pc.find_substring(plain_numbers, ".")
    integer_lengths = pc.if_else(pc.less(points, 0), lengths, points)
    integer_digits = pc.subtract(integer_lengths, pc.starts_with(plain_numbers, "-").cast(pa.int32()))
    return pc.max(integer_digits).as_py(), max(pc.max(pc.subtract(lengths, integer_lengths)).as_py() - 1, 0)


def get_offsets_and_bytes(values: pa.Array) -> tuple[np.ndarray[Any, np.dtype[np.int32]], memoryview]:
    _, offsets, data = values.buffers()
    starts = np.frombuffer(offsets, np.int32, len(values) + 1, values.offset * 4)
    return starts - starts[0], memoryview(data or b"")[starts[0] : starts[-1]]


def _get_data_bytes(values: pa.Array) -> memoryview:
    return get_offsets_and_bytes(values)[1] if len(values) else memoryview(b"")


def has_any_character(values: pa.Array, characters: str) -> bool:
    """Return whether any value has one of these ASCII characters. It is much faster than testing each."""
    data = bytes(_get_data_bytes(values))
    return any(character in data for character in characters.encode())


def match_regex(text: pa.Array, regex: str) -> pa.Array:
    """Return a mask of the values that match all of `regex`. A null gives null."""
    return pc.match_substring_regex(text, f"^(?s:{regex})$")


def is_full_match(text: pa.Array, regex: str) -> bool:
    """Return whether every value matches. The values are searched as one text, which is faster."""
    if has_any_character(text, "\n"):
        return False
    lines = pa.array([bytes(concatenate_to_bytes(text.drop_null(), "\n"))], pa.binary())
    return bool(pc.match_substring_regex(lines, f"^(?:(?:{regex})\n)*$")[0].as_py())


def trim_to_null(text: pa.Array) -> pa.Array:
    """Remove the spaces around each value. A value that is then empty becomes null."""
    if has_any_character(text, " \t\r\n") or not bytes(_get_data_bytes(text)).isascii():
        text = pc.utf8_trim_whitespace(text)
    return replace_empty_with_null(text)


def replace_empty_with_null(text: pa.Array) -> pa.Array:
    is_empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(is_empty, None, text) if is_empty.true_count else text


def escape_bytes(values: pa.Array, escapes: Mapping[bytes, bytes]) -> pa.Array:
    all_bytes = get_offsets_and_bytes(values)[1].tobytes()
    for special, escape in escapes.items():
        if special in all_bytes:
            values = pc.replace_substring(values, special, escape)
    return values


def _build_from_buffers(template: pa.Array, to: pa.DataType, offsets: Any, data: bytes) -> pa.Array:
    valid = template.is_valid().buffers()[1] if template.null_count else None
    return pa.Array.from_buffers(to, len(template), [valid, pa.py_buffer(offsets), pa.py_buffer(data)])


def to_hex(values: pa.Array) -> pa.Array:
    offsets, data = get_offsets_and_bytes(values)
    return _build_from_buffers(values, pa.string(), offsets * 2, data.hex().encode())


def from_hex(values: pa.Array) -> pa.Array:
    offsets, data = get_offsets_and_bytes(values)
    return _build_from_buffers(values, pa.binary(), offsets // 2, bytes.fromhex(str(data, "ascii")))


def concatenate(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def concatenate_to_bytes(*parts: pa.Array | str) -> memoryview:
    """Return the parts of every row, one row after another, as UTF-8. Null parts are skipped."""
    return _get_data_bytes(pc.binary_join_element_wise(*parts, "", null_handling="replace"))


def to_text(values: pa.Array) -> pa.Array:
    """Convert values of any Arrow type to text, or to bytes if they are binary."""
    types, arrow_type = pa.types, values.type
    if types.is_dictionary(arrow_type):
        return to_text(values.dictionary_decode())
    if is_binary_type(arrow_type):
        return values.cast(pa.binary())
    if types.is_boolean(arrow_type):
        values = values.cast(pa.int8())
    elif types.is_floating(arrow_type):
        values = values.cast(pa.float64())
    elif types.is_timestamp(arrow_type):
        values = values.cast(pa.timestamp(arrow_type.unit))
    return _cast_to_string(values)


def to_plain_text(values: pa.Array) -> pa.Array:
    """Return exact text for files and messages: ISO dates, a decimal point, and binary as hexadecimal."""
    arrow_type, nulls = values.type, partial(pa.nulls, len(values), pa.string())
    if is_binary_type(arrow_type):
        if arrow_type == pa.binary_view():  # a view has no filter
            values = values.cast(pa.binary())
        return map_where(nulls(), values.is_valid(), lambda data: f"\\x{data.hex()}", values)
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        return concatenate(to_plain_text(values.cast(pa.timestamp(arrow_type.unit))), "+00:00")
    if pa.types.is_duration(arrow_type):
        convert = partial(format_duration, _SECOND_DIGITS[arrow_type.unit])
        return map_where(nulls(), values.is_valid(), convert, values.cast(pa.int64()))
    text = _cast_to_string(values)
    if pa.types.is_timestamp(arrow_type) or pa.types.is_time(arrow_type):
        return pc.replace_substring_regex(text, r"\.0+$", "")
    return text


def format_as_text(value: Any) -> str:
    """Like `to_plain_text`, for one Python value."""
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, bool):
        return "true" if value else "false"
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def format_for_display(value: Any) -> str:
    """Like `format_as_text`, with null and bytes as a SQL client shows them."""
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    return "NULL" if value is None else format_as_text(value)


def _cast_to_string(values: pa.Array) -> pa.Array:
    """Arrow's cast, except that a small decimal is written in full instead of with an exponent."""
    text = values.cast(pa.string())
    if pa.types.is_decimal(values.type) and has_any_character(text, "E"):
        return map_where(text, pc.match_substring(text, "E"), lambda value: f"{Decimal(value):f}")
    return text


def format_duration(digits: int, count: int) -> str:
    """Return a duration as hours:minutes:seconds. `count` is in units of 10 ** -digits seconds."""
    seconds, fraction = divmod(abs(count), 10**digits)
    text = f"{'-' if count < 0 else ''}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{fraction:0{digits}}" if fraction else text


def parse_text(text: pa.Array, to: pa.DataType, column: str) -> pa.Array:
    """Convert text to an Arrow type. A value that the type can't hold exactly is refused."""
    reason = f"the value can't be read as {to}"
    if pa.types.is_timestamp(to):
        return cast_values(text, pa.timestamp(to.unit), reason, column).cast(to)
    if pa.types.is_time(to):
        return cast_values(concatenate("1970-01-01 ", text), pa.timestamp("us"), reason, column).cast(to)
    if pa.types.is_decimal(to):
        # Arrow's parser wraps around, instead of failing, on more digits than its integers hold.
        raise_if_any(pc.greater(pc.binary_length(text), MAX_DIGITS + 2), reason, column)
        if (pc.max(pc.binary_length(text)).as_py() or 0) + to.scale > 38:
            wide_values = cast_values(text, pa.decimal256(MAX_DIGITS, to.scale), reason, column)
            return cast_values(wide_values, to, reason, column)
    return cast_values(text, to, reason, column)


class SourceType(NamedTuple):
    """What is known of a batch's column without looking at its values."""

    kind: PhysicalType
    size: int | None = None
    scale: int | None = None
    loose: bool = False
    declared: str | None = None  # SQLite's name for the type; SQLite doesn't enforce it


def build_text_schema(fields: Iterable[PhysicalColumn], enforced: bool = True) -> pa.Schema:
    """Return the Arrow schema of text rows. Each column records its source type, to skip checks later."""
    columns = []
    for field in fields:
        declared = None if enforced else field.native
        source = SourceType(field.kind, field.size, field.scale, field.loose, declared)
        arrow_type = pa.binary() if field.kind is PhysicalType.BINARY and not field.loose else pa.string()
        columns.append(pa.field(field.name, arrow_type, metadata={"origin": json.dumps(source)}))
    return pa.schema(columns)


def get_source_type(column: pa.Field) -> SourceType | None:
    types, arrow_type = pa.types, column.type
    if types.is_integer(arrow_type):
        return SourceType(PhysicalType.INTEGER)
    if types.is_decimal(arrow_type):
        return SourceType(PhysicalType.DECIMAL, arrow_type.precision, arrow_type.scale)
    if types.is_timestamp(arrow_type):
        scale = _SECOND_DIGITS[arrow_type.unit]
        return SourceType(PhysicalType.TIMESTAMPTZ if arrow_type.tz else PhysicalType.TIMESTAMP, scale=scale)
    if types.is_floating(arrow_type) or types.is_date32(arrow_type):
        return SourceType(PhysicalType.FLOAT if types.is_floating(arrow_type) else PhysicalType.DATE)
    if metadata := (column.metadata or {}).get(b"origin"):
        name, *rest = json.loads(metadata)
        return SourceType(PhysicalType(name), *rest)
    return None


def build_text_batch(columns: Sequence[pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    try:
        pairs = zip(columns, schema, strict=True)
        arrays = [cast_values(raw, field.type, NOT_UNICODE, field.name) for raw, field in pairs]
    except ValueConversionError as error:
        for raw, field in zip(columns, schema, strict=True):
            value = raw[error.row].as_py()
            is_text = value and field.type == pa.string()
            error.values[field.name] = value.decode(errors="replace") if is_text else value
        raise
    return pa.RecordBatch.from_arrays(arrays, schema=schema)

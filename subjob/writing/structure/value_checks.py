"""Finding the values that a table's column can't hold, such as 40000 in a SMALLINT, to reject their rows."""

import json
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from subjob.databases import Database
from subjob.files.reader import ValueCheck
from subjob.files.values.validation_errors import ValidationErrors
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType, to_logical_column
from subjob.schemas.text import ValueConversionError, get_source_type, match_regex
from subjob.schemas.validation import validate_values
from subjob.schemas.widening import get_integer_range, get_type_signature

_UUID = r"\{?(?:[[:xdigit:]]{4}-?){7}[[:xdigit:]]{4}\}?"


def build_value_check(
    db: Database, table: PhysicalTable, field: PhysicalColumn, declared: PhysicalColumn
) -> ValueCheck:
    """Return the check for values of the type `declared` that go to the column `field` of `table`."""
    has_other_type = get_type_signature(field) != get_type_signature(declared)

    def check(values: pa.Array, errors: ValidationErrors) -> None:
        if values.null_count and not field.nullable:
            errors.record(values.is_null(), "is empty")
        if field.kind is declared.kind and (unstorable := db.unstorable(values)):
            errors.record(*unstorable)
        if has_other_type or _can_exceed_declared_type(values, declared):
            _record_unfit_values(db, field, table.enforces_types, values, errors)

    return check


def _can_exceed_declared_type(values: pa.Array, declared: PhysicalColumn) -> bool:
    """A schema may promise more than its Arrow values do."""
    if values.type != to_logical_column(declared).arrow_type:
        return True
    if declared.kind is not PhysicalType.TEXT or declared.size is None:
        return False
    return (pc.max(pc.utf8_length(values)).as_py() or 0) > declared.size


def _record_unfit_values(
    db: Database, field: PhysicalColumn, is_enforced: bool, values: pa.Array, errors: ValidationErrors
) -> None:
    """Record the values that the bulk path or the engine would refuse. Either would fail the whole load."""
    origin = get_source_type(pa.field(field.name, values.type))
    distinct, distinct_errors = values.dictionary_encode(), ValidationErrors()
    fit_values = partial(validate_values, db.get_effective_column(field, origin), origin=origin)
    text = _convert_values(fit_values, distinct.dictionary, 0, distinct_errors)
    if is_enforced:
        _record_invalid_values(field, text, distinct_errors)
    reasons = distinct_errors.reasons
    for reason in dict.fromkeys(reasons.values()):
        indices = pa.array([index for index in reasons if reasons[index] == reason], pa.int32())
        errors.record(pc.is_in(distinct.indices, indices), reason)


def _convert_values(
    fit_values: Callable[[pa.Array], pa.Array], values: pa.Array, start: int, errors: ValidationErrors
) -> pa.Array:
    """Return the values as the column's text, or null. Validation stops at an error, so this bisects."""
    try:
        return fit_values(values).cast(pa.binary())
    except ValueConversionError as error:
        if len(values) <= 1:
            errors.reasons[start] = error.reason
            return pa.nulls(len(values), pa.binary())
    half = len(values) // 2
    first_half = _convert_values(fit_values, values[:half], start, errors)
    return pa.concat_arrays([first_half, _convert_values(fit_values, values[half:], start + half, errors)])


def _record_invalid_values(field: PhysicalColumn, text: pa.Array, errors: ValidationErrors) -> None:
    if field.kind is PhysicalType.INTEGER:
        low, high = map(Decimal, get_integer_range(field))
        reason = f"is not between {low} and {high}"
        digits = errors.reject(text, pc.greater(pc.binary_length(text), 38), reason)
        numbers = digits.cast(pa.decimal128(38))
        errors.record(pc.or_(pc.less(numbers, low), pc.greater(numbers, high)), reason)
    elif field.kind is PhysicalType.UUID:
        errors.record(pc.invert(match_regex(text, _UUID)), "is not a UUID")
    elif field.kind is PhysicalType.JSON:
        errors.record(pa.array(map(_is_invalid_json, text.to_pylist()), pa.bool_()), "is not JSON")


def _is_invalid_json(document: bytes | None) -> bool:
    try:
        if document is not None:  # int refuses NaN, as the engines do
            json.loads(document, parse_int=str, parse_constant=int)
    except ValueError, RecursionError:
        return True
    return False

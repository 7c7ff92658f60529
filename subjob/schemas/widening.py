"""The type that holds the values of two columns. A number never becomes text, and nothing gets narrower."""

from dataclasses import replace

from subjob.schemas.physical import TIME_TYPES, PhysicalColumn, PhysicalType

_EXACT_NUMBERS = (PhysicalType.INTEGER, PhysicalType.DECIMAL)
_MAX_PRECISION = 65  # past these, some engines would drop decimals to make room
_MAX_SCALE = 30


def get_type_signature(field: PhysicalColumn) -> tuple[object, ...]:
    """Return the attributes that decide which values a column holds, apart from NULL."""
    return field.kind, field.size, field.scale, field.unsigned, field.fixed, field.labels


def get_integer_range(field: PhysicalColumn) -> tuple[int, int]:
    count = 1 << (field.size or 64)
    return (0, count - 1) if field.unsigned else (-count // 2, count // 2 - 1)


def widen_integer(field: PhysicalColumn, low: int, high: int) -> PhysicalColumn:
    """Return the column itself, or else the smallest number column that also holds this range."""
    column_low, column_high = get_integer_range(field)
    low, high = min(low, column_low), max(high, column_high)
    sizes = [size for size in (16, 32, 64) if size > (field.size or 64)]
    for candidate in (field, *(replace(field, size=size, unsigned=False) for size in sizes)):
        if get_integer_range(candidate)[0] <= low and high <= get_integer_range(candidate)[1]:
            return candidate
    return replace(field, kind=PhysicalType.DECIMAL, size=len(str(max(-low, high))), scale=0, unsigned=False)


def widen_column(field: PhysicalColumn, other: PhysicalColumn) -> PhysicalColumn:
    """Return `field` with a type that also holds the values of `other`, or unchanged if there is none."""
    if field.kind is other.kind is PhysicalType.INTEGER:
        return widen_integer(field, *get_integer_range(other))
    if field.kind in _EXACT_NUMBERS and other.kind in _EXACT_NUMBERS:
        return _widen_decimal(field, other)
    if field.kind is not other.kind:
        return field
    if field.kind in (PhysicalType.ENUM, PhysicalType.SET):
        return _merge_labels(field, other)
    if field.kind in TIME_TYPES:
        return replace(field, scale=max(field.scale or 0, other.scale or 0))
    if field.fixed and field.kind is not PhysicalType.TEXT:  # more padding would change the stored values
        return field
    if field.size and field.kind in (PhysicalType.TEXT, PhysicalType.BINARY, PhysicalType.FLOAT):
        return field if (other.size or field.size + 1) <= field.size else replace(field, size=other.size)
    return field


def _merge_labels(field: PhysicalColumn, other: PhysicalColumn) -> PhysicalColumn:
    """Use the label order of `other` if it has all the labels, because a SET prints in that order."""
    if set(other.labels) <= set(field.labels):
        return field
    keeps_order = tuple(label for label in other.labels if label in field.labels) == field.labels
    labels = other.labels if keeps_order else tuple(dict.fromkeys((*field.labels, *other.labels)))
    return replace(field, labels=labels)


def _count_digits(field: PhysicalColumn) -> tuple[int, int]:
    """Return the digits before and after the decimal point."""
    if field.kind is PhysicalType.INTEGER:
        return len(str(get_integer_range(field)[1])), 0
    return (field.size or 0) - (field.scale or 0), field.scale or 0


def _widen_decimal(field: PhysicalColumn, other: PhysicalColumn) -> PhysicalColumn:
    if field.kind is PhysicalType.DECIMAL and field.size is None:
        return field
    decimal = replace(field, kind=PhysicalType.DECIMAL, unsigned=False)
    if other.kind is PhysicalType.DECIMAL and other.size is None:
        return replace(decimal, size=None, scale=None) if _count_digits(field)[1] <= _MAX_SCALE else field
    integer_digits, scale = map(max, _count_digits(field), _count_digits(other), strict=True)
    is_signed_integer = field.kind is PhysicalType.INTEGER and not field.unsigned
    if is_signed_integer and not scale and _count_digits(other)[0] < integer_digits:
        return field
    if integer_digits + scale > _MAX_PRECISION or scale > max(_MAX_SCALE, _count_digits(field)[1]):
        return field
    return replace(decimal, size=integer_digits + scale, scale=scale)

"""Exact arithmetic. By default Python rounds a `Decimal` to 28 digits, and a half to the even digit."""

from decimal import ROUND_HALF_UP, Context, Decimal
from typing import overload

EXACT_CONTEXT = Context(prec=160)  # holds the product of any two values that a column can have


@overload
def round_half_up(value: Decimal | int | float, places: int = 0) -> Decimal: ...
@overload
def round_half_up(value: None, places: int = 0) -> None: ...
def round_half_up(value: Decimal | int | float | None, places: int = 0) -> Decimal | None:
    """Round as SQL and spreadsheets do: 2.345 becomes 2.35, and -2.345 becomes -2.35. A null stays null."""
    if value is None:
        return None
    number = value if isinstance(value, Decimal) else Decimal(str(value))
    unit = Decimal(1).scaleb(-places)
    return number.quantize(unit, ROUND_HALF_UP, EXACT_CONTEXT) if number.is_finite() else number

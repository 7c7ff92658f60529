"""A user's custom functions for the score and for the refund rates."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256


@dataclass(frozen=True, slots=True)
class Customer:
    """The input of a score function. The values are cleaned, and not rounded."""

    customer_id: str
    full_name: str | None
    email: str | None
    phone: str | None
    ltv: Decimal
    tx_count: int
    refund_rate: Decimal
    kept: Mapping[str, str | None]  # the columns that members.keep names


# Returns the points for each reason. Their sum is the score, before any promotion.
ScoreFunction = Callable[[Customer], Mapping[str, int]]
# Returns the rate of each id. An id that is omitted, or has None, is a customer with no orders.
RatesFunction = Callable[[list[str]], Mapping[str, Decimal | float | str | None]]


def get_function_name(function: Callable[..., object]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def build_function_label(function: Callable[..., object] | None) -> str | None:
    """Return the function's name and a digest of its file, which changes when the file is edited."""
    if function is None:
        return None
    try:
        source = inspect.getsource(inspect.getmodule(function) or function)
    except OSError, TypeError:
        source = ""
    return f"{get_function_name(function)} {sha256(source.encode()).hexdigest()[:12]}"

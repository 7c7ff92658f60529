"""Formatting a value for a summary table, in the terminal and in the UI. Secrets are masked."""

from decimal import Decimal
from typing import Any

from subjob.configuration.masking import mask


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def format_cell(value: Any) -> str:
    return "" if value is None else f"{value:,}" if is_number(value) else mask(str(value))

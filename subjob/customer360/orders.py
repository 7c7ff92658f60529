"""The daily load's orders: the columns of the file and of the table, and the file's SQL filter."""

import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import InputError, UsageError
from subjob.schemas import Column, Schema, Type

BUSINESS_DATE = Column("business_date", Type.DATE, nullable=False, key=True)

ORDERS_FILE = Schema(
    [
        Column("invoice_id", length=64, nullable=False),
        Column("customer_id", length=64, nullable=False),
        Column("amount", Type.DECIMAL, precision=15, scale=2, nullable=False),
        Column("purchase_date", Type.DATE, nullable=False),
    ]
)

ORDERS_TABLE = "orders"
ORDERS = Schema(
    [
        BUSINESS_DATE,
        replace(ORDERS_FILE["invoice_id"], key=True),
        replace(ORDERS_FILE["customer_id"], nullable=True),  # null for a forgotten customer
        *ORDERS_FILE.reduce("amount", "purchase_date"),
    ]
)

# SQLite's built-in functions return UTC.
_CLOCK_FUNCTIONS = {
    "current_date": "%Y-%m-%d",
    "current_time": "%H:%M:%S",
    "current_timestamp": "%Y-%m-%d %H:%M:%S",
}
_BOOLEANS = {"true": 1, "false": 0, "t": 1, "f": 0}
# Text in single quotes, or a name in double quotes.
_QUOTED = re.compile(r"'(?:[^']|'')*'" + r'|"((?:[^"]|"")*)"')
_COMPARES_ORDER = re.compile(r"(?<!<)>|<(?!>)|\bbetween\b", re.IGNORECASE)
# A date such as 31/01/2027, or a number such as 1,500.00 or 12,5. As text, these have another order.
_LOCAL_NOTATION = r"^(\d\d?[./-]\d\d?[./-]\d\d|-?\d[\d.]*,[\d,.]+$|-?\d+(\.\d{3}){2,}$)"


def find_excluded_rows(columns: pa.Table, condition: str, key: str, now: datetime) -> list[int]:
    """Return the indices of the rows for which the condition is not true. `key` names its setting.

    A file has no database, so one in memory evaluates the condition. It compares a value that looks like a
    number as a number, and text in any letter case. `now` is the value of CURRENT_TIMESTAMP and its parts.
    """
    # SQLite would take an unknown name in double quotes for text. In backticks, it is an error.
    sql = _QUOTED.sub(
        lambda match: match[0] if match[1] is None else _quote_identifier(match[1].replace('""', '"')),
        condition,
    )
    _refuse_local_notation(columns, condition, key)
    values = [_convert_values(column, condition) for column in columns.columns]
    results = _evaluate_condition(columns, values, sql, key, now)
    if key == "pos.where" and None in results:
        # The POS may hold NULL or empty text where the file has an empty cell.
        text_values = [["" if value is None else value for value in column] for column in values]
        text_results = _evaluate_condition(columns, text_values, sql, key, now)
        pairs = zip(results, text_results, strict=True)
        if ambiguous_count := sum(result is None and bool(text_result) for result, text_result in pairs):
            raise UsageError(
                f"{ambiguous_count:,} row(s) of the orders file have an empty cell that pos.where uses. "
                "They count if it means empty text, and they don't if it means NULL.",
                "Set orders.where to a condition for the file, in which an empty cell is NULL. "
                "To keep those rows, add OR COLUMN IS NULL to it.",
                id="filter.ambiguous_empty_value",
                parameter=key,
                count=ambiguous_count,
            )
    return [index for index, result in enumerate(results) if not result]


def _refuse_local_notation(columns: pa.Table, condition: str, key: str) -> None:
    for name in columns.column_names if _COMPARES_ORDER.search(condition) else ():
        is_used = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", condition, re.IGNORECASE)
        if is_used and pc.any(pc.match_substring_regex(columns[name], _LOCAL_NOTATION)).as_py():
            raise InputError(
                f"The condition in {key} can't compare {name} as the orders file writes it.",
                "Save the file with dates as 2027-01-31 and amounts as 1500.00, "
                "or set orders.where to a condition without that column.",
                id="filter.local_notation",
                parameter=key,
                column=name,
            )


def _evaluate_condition(
    columns: pa.Table, values: list[list[Any]], sql: str, key: str, now: datetime
) -> list[int | None]:
    """Return for each row 1 if the condition is true, 0 if it is false, and None if it is NULL."""
    definitions = [f"{_quote_identifier(name)} NUMERIC COLLATE NOCASE" for name in columns.column_names]
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, pattern in _CLOCK_FUNCTIONS.items():
            connection.create_function(name, 0, partial(now.strftime, pattern))
        connection.execute(f"CREATE TABLE orders ({', '.join(['`row position`', *definitions])})")
        rows = zip(range(len(columns)), *values, strict=True)
        connection.executemany(f"INSERT INTO orders VALUES (?{', ?' * len(values)})", rows)
        try:
            query = f"SELECT NOT NOT ({sql}\n) FROM orders ORDER BY `row position`"
            return [result for (result,) in connection.execute(query)]
        except sqlite3.Error as error:
            raise UsageError(
                f"The condition in {key} can't be applied to the orders file: {error}. "
                f"The file's columns are: {', '.join(columns.column_names)}.",
                "Set orders.where to a condition on those columns, or to true to load every row.",
                id="filter.invalid",
                parameter=key,
            ) from None


def _quote_identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _convert_values(column: pa.ChunkedArray, condition: str) -> list[str | int | None]:
    """Trim the values. A column of true and false becomes 1 and 0, unless the condition quotes them."""
    texts: list[str | None] = [(text or "").strip() or None for text in column.to_pylist()]
    is_boolean = {text.lower() for text in texts if text} <= _BOOLEANS.keys()
    if is_boolean and not any(f"'{word}'" in condition.lower() for word in _BOOLEANS):
        return [text and _BOOLEANS[text.lower()] for text in texts]
    return list(texts)

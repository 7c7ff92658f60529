"""The checks that stop a load just before it commits."""

from subjob.errors import AbortError

_SMALL_TABLE_ROW_COUNT = 100  # such a table may shrink by any share


def check_not_emptied(table: str, rows_before: int, rows_after: int, qualifier: str = "") -> None:
    """A truncated file, or a source that was emptied, must not wipe out a table."""
    has_shrunk = rows_before > _SMALL_TABLE_ROW_COUNT and rows_after * 10 < rows_before
    if has_shrunk or (rows_before and not rows_after):
        raise AbortError(
            f"The table {table} has {rows_before:,} rows{qualifier}, and only {rows_after:,} would be left. "
            "It was not changed.",
            "Check that the source is complete. If it is, set force to true.",
            id="table.would_be_emptied",
            table=table,
            count=rows_after,
        )

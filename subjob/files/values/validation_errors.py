"""The reasons why values can't be read or written."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import InputError


class ValidationErrors:
    """The first reason for rejecting each value of a column, by its index."""

    def __init__(self) -> None:
        self.reasons: dict[int, str] = {}

    def record(self, mask: pa.Array, reason: str) -> None:
        if mask.true_count:
            for index in pc.indices_nonzero(mask).to_pylist():
                self.reasons.setdefault(index, reason)

    def reject(self, values: pa.Array, mask: pa.Array, reason: str) -> pa.Array:
        """Record `reason` for the values in `mask`, and return the column with nulls instead of them."""
        self.record(mask, reason)
        return pc.if_else(mask, None, values) if mask.true_count else values


def refuse_values(mask: pa.Array, path: Path, rows_before: int, column: str, reason: str) -> None:
    """Raise InputError for the first value in `mask`, which the output file can't hold."""
    if mask.true_count:
        row = rows_before + pc.index(mask, True).as_py() + 1
        raise InputError(
            f"{path} was not written: row {row}, column {column}, {reason}.",
            "Change the value or the column, or write another format.",
            id="file.unwritable_value",
            path=path,
            row=row,
            column=column,
        )

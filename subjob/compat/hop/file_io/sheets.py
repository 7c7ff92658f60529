"""A sheet of a new workbook, as Hop's Excel writer makes it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from subjob import rows
from subjob.compat.hop.file_io.files import add_result_files
from subjob.schemas import Column, Schema


@contextmanager
def writing_sheet(
    file: Path, sheet: str, titles: Sequence[str], *, create_empty: bool = True, is_result: bool = False
) -> Iterator[Callable[..., None]]:
    """A function that writes a value for each title. With no rows, the sheet has just the titles."""
    output: rows.Output | None = None

    def start(schema: Schema | None = None) -> rows.Output:
        add_result_files([file] * is_result)
        return closing.enter_context(rows.to_file(file, schema, sheet=sheet))

    def write(*values: Any) -> None:
        nonlocal output
        output = output or start()
        output.write(dict(zip(titles, values, strict=True)))

    with ExitStack() as closing:
        yield write
        if output is None and create_empty:
            start(Schema(map(Column, titles)))

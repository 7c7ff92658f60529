"""compare-files: two files, row by row, matched by key."""

from collections import Counter
from pathlib import Path
from typing import Any

from subjob import current_context, job, report, rows
from subjob.control import note_file
from subjob.errors import DifferenceError
from subjob.files import write
from subjob.files.options import FileOptions
from subjob.rows.step import get_current_step
from subjob.schemas import Column, Schema
from subjob.sources.file_patterns import find_files
from subjob.sources.files import FileSource

_DIFFERENCE_COLUMNS = "key, difference, column, old, new"


@job
def compare_files(
    old: Path,
    new: Path,
    key: list[str],
    ignore: list[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    context: str | None = None,
) -> None:
    """Compare the text of every value in two files, in any order of rows, and list the differences.

    Args:
        old: The file to compare with, such as the output of the old tool.
        new: The file to check.
        key: The columns that identify a row.
        ignore: Columns that may differ, such as the time of the run.
        delimiter: The delimiter of both files. Default: it is found.
        encoding: The encoding of both files, if it is not UTF-8.
        sheet: The sheet of both workbooks. Default: the one that holds a table.
        context: The context that holds output_dir.
    """
    options = {"delimiter": delimiter, "encoding": encoding, "sheet": sheet}
    before, old_names = _read_as_text(old, ignore or [], options)
    after, new_names = _read_as_text(new, ignore or [], options)
    if unmatched_names := sorted(set(old_names) ^ set(new_names)):
        raise DifferenceError(
            f"Only one of the files has {', '.join(unmatched_names)}.",
            "Add these to ignore.",
            id="compare.columns_differ",
            column=unmatched_names[0],
        )
    run_context, counts_by_kind, differences = current_context(), Counter[str](), rows.Buffer()
    for comparison in after.compare(before, key):
        counts_by_kind[comparison.kind] += 1
        name = ", ".join(comparison.row[column] or "" for column in key)
        old_row, new_row, kind = comparison.old, comparison.new, comparison.kind
        if old_row is None or new_row is None:
            differences.write(key=name, difference=kind, column=None, old=None, new=None)
            continue
        for column in comparison.columns:
            differences.write(
                key=name, difference=kind, column=column, old=old_row[column], new=new_row[column]
            )
    if reject_count := get_current_step().reject_count:  # compare has left these rows out
        counts_by_kind["rejected"] = reject_count
    report("Rows", [dict(counts_by_kind)])
    if difference_counts := {kind: count for kind, count in counts_by_kind.items() if kind != "identical"}:
        path = run_context.settings.output_dir / f"differences_{run_context.started_at:%Y%m%d_%H%M%S}.csv"
        write(path, differences, Schema.parse(_DIFFERENCE_COLUMNS), for_people=True)
        note_file(path, is_report=True)
        counts = ", ".join(f"{count:,} {kind}" for kind, count in difference_counts.items())
        raise DifferenceError(
            f"The files differ. Rows: {counts}.",
            f"The differences are in {path}.",
            id="compare.rows_differ",
            path=path,
        )


def _read_as_text(file: Path, ignore: list[str], options: dict[str, Any]) -> tuple[rows.Rows, list[str]]:
    """As text, 1.50 differs from 1.5, as it would for a program that reads the file."""
    options = options | {"footer_rows": 0, "fill_merged": "none"}  # a total row is compared too
    source = FileSource(find_files(file), None, FileOptions(**options))
    names = [name for name in source.schema.names if name not in ignore]
    return rows.from_file(file, Schema(Column(name) for name in names), **options), names

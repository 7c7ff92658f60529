"""Size limits. A file that exceeds one is refused."""

from pathlib import Path

from subjob.errors import InputError

MEBIBYTE = 2**20

MAX_ROW_BYTES = 32 * MEBIBYTE  # so this limits a cell too
MAX_COLUMNS = 16_384  # as many as Excel has
MAX_NESTING = 100  # levels of JSON or XML
MAX_UNPACKED_BYTES = 2048 * MEBIBYTE  # of a workbook
MAX_SHEET_CELLS = 100_000_000  # in the rectangle around a sheet's values
MAX_SPARSE_CELLS = 10_000_000  # the same, for a workbook with fewer unpacked bytes than cells


def check_column_count(count: int, source: Path | str, line: int | None = None) -> None:
    if count > MAX_COLUMNS:
        problem, remedy = f"has more than {MAX_COLUMNS:,} columns", "Split it into narrower files."
        raise _build_limit_error("file.too_many_columns", source, line, problem, remedy)


def build_row_size_error(path: Path, line: int | None = None) -> InputError:
    problem = f"{'starts' if line else 'has'} a row of more than {MAX_ROW_BYTES // MEBIBYTE} MiB"
    remedy = "Check for an unclosed quote or tag, and that the format is correct."
    return _build_limit_error("file.row_too_long", path, line, problem, remedy)


def build_nesting_error(source: Path | str, line: int | None = None) -> InputError:
    problem = f"is nested more than {MAX_NESTING} levels deep"
    return _build_limit_error("file.nested_too_deep", source, line, problem, "Flatten it first.")


def _build_limit_error(
    id: str, source: Path | str, line: int | None, problem: str, remedy: str
) -> InputError:
    location = f"{source}, line {line}," if line else source
    path = source if isinstance(source, Path) else None
    return InputError(f"{location} {problem}.", remedy, id=id, path=path, line=line)

"""The files that a pattern matches, and the target table of each."""

from pathlib import Path

from subjob.errors import InputError
from subjob.files.disk import SCHEMA_SUFFIX, strip_compression_suffix
from subjob.files.listing import list_input_files
from subjob.paths import as_path
from subjob.schemas.names import TableName


def group_files_by_table(pattern: str, table: str | None) -> dict[str, list[Path]]:
    """Return the files sorted by name. With no `table`, each file's stem is its table's name."""
    tables: dict[str, list[Path]] = {}
    for path in find_files(pattern):
        tables.setdefault(table or str(TableName("", strip_compression_suffix(path).stem)), []).append(path)
    return tables


def find_files(pattern: str | Path) -> list[Path]:
    """Return one or more files, sorted by name. A resumed run also finds those that it has archived."""
    pattern = as_path(pattern).expanduser()
    if pattern.is_dir():
        raise InputError(
            f"{pattern} is a directory.",
            f"Name its files with a pattern, such as {pattern / '*.csv'}.",
            id="file.is_directory",
            path=pattern,
        )
    files = list_input_files(pattern)
    if files := [path for path in files if path == pattern or not path.name.endswith(SCHEMA_SUFFIX)]:
        return files
    if pattern.exists():  # such as a pipe
        return [pattern]
    raise InputError(
        f"There is no file {pattern}.",
        f"It was looked for at {pattern.absolute()}.",
        id="file.not_found",
        path=pattern,
    )

"""Finding files as Hop does, and what it tells about each."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from subjob.compat import java
from subjob.compat.hop.values import Field, is_null
from subjob.compat.hop.variables import current, expand
from subjob.errors import InputError, UsageError
from subjob.rows import Row, Rows
from subjob.rows.row import create_row
from subjob.rows.step import get_current_step

_FACTS: dict[str, Callable[[Path], Any]] = {
    "filename": str,
    "short_filename": lambda file: file.name,
    "path": lambda file: str(file.parent),
    "type": lambda file: "folder" if file.is_dir() else "file",
    "exists": Path.exists,
    "ishidden": lambda file: file.name.startswith("."),
    "isreadable": lambda file: os.access(file, os.R_OK),
    "iswriteable": lambda file: os.access(file, os.W_OK),
    "lastmodifiedtime": lambda file: java.from_millis(file.stat().st_mtime_ns // 1_000_000),
    "size": lambda file: None if file.is_dir() else file.stat().st_size,
    "extension": lambda file: file.suffix[1:],
    "uri": lambda file: f"file://{file}",
    "rooturi": lambda file: "file:///",
}


def path(text: str | None) -> Path:
    """A file's name from Hop, with its variables expanded."""
    name = re.sub("^file:(//)?", "", expand(text) or "").replace("\\", "/")
    if not name:
        raise InputError("A file's name is empty.")
    if scheme := re.match(r"\w{2,}:(?=/|\w+:)", name):
        raise UsageError(
            f"A converted job can't open a {scheme[0]} address.", "Copy the file in a step before."
        )
    if os.name != "nt" and re.match("[A-Za-z]:/", name):
        raise UsageError(f"{name} is a Windows path.", "Set its variable in the context to a folder here.")
    return Path(os.path.normpath(Path(name).absolute()))


def find_files(
    name: str | None,
    mask: str | None = "",
    exclude: str | None = "",
    subfolders: bool = False,
    required: bool = False,
    kind: str = "files",
) -> list[Path]:
    """One file, or those in a folder whose names match a regular expression. `kind` may be folders or all."""
    if not name:
        return []
    start, mask, exclude = path(name), expand(mask), expand(exclude)
    found = [start] if start.exists() else []
    if start.is_dir() and (mask or exclude):
        found = [
            each
            for each in sorted(start.rglob("*") if subfolders else start.iterdir(), key=str)
            if kind in ("all", "folders" if each.is_dir() else "files")
            and (not mask or java.matches(each.name, mask))
            and not (exclude and java.matches(each.name, exclude))
        ]
    if required and not found:
        raise InputError(f"There is no file {start}" + (f" that matches {mask}." if mask else "."))
    return found


def file_facts(file: Path) -> Row:
    """The columns of Get file names."""
    return Row({name: fact(file) for name, fact in _FACTS.items()})


def add_result_files(files: Iterable[Path]) -> list[Path]:
    current().files |= dict.fromkeys(files := list(files))
    return files


def dated(name: str, mask: str) -> str:
    return name + java.format_date(java.now(), mask)


def file_rows(
    files: Path | Iterable[Path],
    fields: Sequence[Field],
    read_file: Callable[[Path], Iterable[tuple[int, dict[str, Any]]]],
    more: Mapping[str, str] | None,
    limit: int,
) -> Rows:
    """The rows that `read_file` gives, each with its number there.

    `more` names further columns: facts of the file, "row_number" or "row_number_in_file".
    """
    step, paths = get_current_step(), [files] if isinstance(files, Path) else list(files)
    for file in paths:
        step.commit_before_file_read(file)
        step.host.note_read(file)

    def read() -> Iterator[Row]:
        count, fill = 0, repeater(fields)
        for file in paths:
            facts = {name: _FACTS[fact](file) for name, fact in (more or {}).items() if fact in _FACTS}
            for in_file, (number, values) in enumerate(read_file(file), 1):
                count += 1
                step.counts[step.count_name] += 1
                for name, fact in (more or {}).items():
                    values[name] = facts.get(name, count if fact == "row_number" else in_file)
                yield create_row(fill(values), str(file), number)
                if count == limit:
                    return

    return Rows(read, ", ".join(map(str, paths[:3])))


def repeater(fields: Sequence[Field]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    last = dict.fromkeys(field.name for field in fields if field.repeat)

    def fill(values: dict[str, Any]) -> dict[str, Any]:
        for name in last:
            last[name] = values[name] = last[name] if is_null(values[name]) else values[name]
        return values

    return fill


def require_files(files: list[Path]) -> list[Path]:
    if not files:
        raise InputError("No file was found to read.", "Check the folder and the pattern in the job.")
    return files

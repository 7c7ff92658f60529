"""Listing the files that match a name or a pattern, locally or on a file store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from fnmatch import fnmatchcase
from glob import glob, has_magic
from itertools import takewhile
from pathlib import Path

from subjob.files.disk import translate_read_errors
from subjob.paths import RemotePath, moved_files

# Run control sets this. It takes a pattern and each match's location, and returns the matches to read.
input_selector: ContextVar[Callable[[Path, Mapping[Path, Path]], list[Path]] | None] = ContextVar(
    "input_selector", default=None
)


def glob_files(pattern: Path) -> list[Path]:
    """Sorted by name. As in a shell, * does not match hidden files, and ** matches any directories."""
    if pattern.is_file():  # `sales [2026].csv` is a name, not a pattern
        return [pattern]
    if isinstance(pattern, RemotePath):
        directory = get_glob_root(pattern)
        files = set(_glob_remote(RemotePath(directory), pattern.parts[len(directory.parts) :]))
    else:
        paths = map(Path, glob(str(pattern), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute one)
        files = {path for path in paths if path.is_file()}
    # Excel keeps a ~$ file beside each workbook that is open.
    return sorted(path for path in files if not path.name.startswith("~$"))


def list_matches(pattern: Path) -> list[Path]:
    """Return the files of a pattern, or all those below a directory."""
    if pattern.is_dir():
        return sorted(path for path, _ in walk_directory(pattern) if path.is_file())
    return glob_files(pattern)


def matches_pattern(path: Path, pattern: Path) -> bool:
    """Return whether `pattern` is this file, a directory above it, or a pattern that matches it."""
    return path.parts[: len(pattern.parts)] == pattern.parts or _matches_parts(path.parts, pattern.parts)


def list_input_files(pattern: Path) -> list[Path]:
    """Return the files that a load reads. A resumed run gets those of its earlier attempt, even if moved."""
    locations = {path.absolute(): path for path in glob_files(pattern)}
    absolute = pattern.absolute()
    if absolute in (moves := moved_files.get()):
        locations = {absolute: moves[absolute]}
    else:
        locations |= {
            old: new for old, new in list(moves.items()) if _matches_parts(old.parts, absolute.parts)
        }
    select = input_selector.get()
    return [locations[path] for path in (select(absolute, locations) if select else sorted(locations))]


def get_glob_root(pattern: Path) -> Path:
    """Return the directory in which the pattern's wildcards start."""
    host = pattern.parts[:2] if isinstance(pattern, RemotePath) else ()  # an IPv6 address has brackets
    literal_parts = takewhile(lambda part: not has_magic(part), pattern.parts[len(host) : -1])
    return type(pattern)(*host, *literal_parts)


def walk_directory(directory: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each descendant, deepest first, and whether it is a directory. Links are not followed."""
    if isinstance(directory, RemotePath):
        entries = directory.list_entries().items()
        children = [(directory / name, entry.is_directory and not entry.is_link) for name, entry in entries]
    else:
        children = [(path, path.is_dir() and not path.is_symlink()) for path in directory.iterdir()]  # type: ignore[misc]
    for path, is_directory in sorted(children):
        if is_directory:
            yield from walk_directory(path)
        yield path, is_directory


def _glob_remote(directory: RemotePath, parts: Sequence[str]) -> Iterator[Path]:
    entries = {}
    with translate_read_errors(directory), suppress(FileNotFoundError):
        entries = directory.list_entries()
    for name, entry in entries.items():
        if not entry.is_directory:
            if _matches_parts([name], parts):
                yield directory / name
            continue
        remaining_parts = parts
        if parts and parts[0] == "**":
            remaining_parts = parts[1:]
            if not name.startswith(".") and not entry.is_link:
                yield from _glob_remote(directory / name, parts)
        if len(remaining_parts) > 1 and _matches_parts([name], remaining_parts[:1]):
            yield from _glob_remote(directory / name, remaining_parts[1:])


def _matches_parts(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    is_hidden = names[0].startswith(".") and not parts[0].startswith(".")
    if parts[0] == "**":
        matches_deeper = not is_hidden and (len(names) == len(parts) == 1 or _matches_parts(names[1:], parts))
        return matches_deeper or _matches_parts(names, parts[1:])
    is_same = names[0] == parts[0] or (not is_hidden and fnmatchcase(names[0], parts[0]))
    return is_same and _matches_parts(names[1:], parts[1:])

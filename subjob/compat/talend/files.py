"""Talend's components that list, copy, delete and pack files."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal
from zipfile import ZIP_DEFLATED, ZipFile

from subjob.compat import java
from subjob.compat.talend.state import job_state
from subjob.errors import InputError, UsageError
from subjob.files.disk import write_atomically
from subjob.paths import as_path

_ORDERS: dict[str, Callable[[Path], Any]] = {
    "name": lambda path: (path.is_file(), java.text_order(path.name)),
    "size": lambda path: (path.is_file(), path.stat().st_size),
    "modified": lambda path: (path.is_file(), path.stat().st_mtime_ns),
}


def local_path(name: str | Path) -> Path:
    """Jobs that were written on Windows may have backslashes in a path."""
    job_state()  # it refuses a dry run or a resumed one, before any file is touched
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\", str(name)):
        raise UsageError(
            f"{name} is a Windows path.", "Set the context variable that it comes from to a folder here."
        )
    return as_path(str(java.not_null(name)).replace("\\", "/"))


def _matches(name: str, masks: Sequence[str], regex: bool = False, ignore_case: bool = False) -> bool:
    patterns = (
        masks if regex else (re.escape(each).replace(r"\*", ".*").replace(r"\?", ".") for each in masks)
    )
    return any(java.matches(name, "(?i)" * ignore_case + pattern) for pattern in patterns)


def list_files(
    folder: str,
    masks: Sequence[str] = ("*",),
    *,
    exclude: str = "",
    kind: Literal["files", "folders", "both"] = "files",
    recursive: bool = False,
    regex: bool = False,
    ignore_case: bool = False,
    order: Literal["name", "size", "modified"] | None = None,
    descending: bool = False,
    required: bool = False,
) -> list[Path]:
    """Those of the first mask, then those of the next. With no `order`, each mask's come by path."""
    root = local_path(folder).absolute()
    paths = sorted(root.rglob("*") if recursive else root.glob("*"))
    paths = [path for path in paths if kind == "both" or path.is_dir() == (kind == "folders")]
    if exclude:
        paths = [path for path in paths if not _matches(path.name, exclude.split(","), regex, ignore_case)]
    found = [path for mask in masks for path in paths if _matches(path.name, [mask], regex, ignore_case)]
    if required and not found:
        raise InputError(f"No file in {root} matches {', '.join(masks)}.")
    return sorted(found, key=_ORDERS[order], reverse=descending) if order else found


def copy_file(
    source: str, folder: str, name: str | None = None, *, move: bool = False, replace: bool = True
) -> Path:
    origin = local_path(source)
    target = local_path(folder) / (name or origin.name)
    if not origin.is_file():
        raise InputError(f"There is no file {origin}.")
    if target.resolve() != origin.resolve() and (replace or not target.exists()):
        with write_atomically(target) as partial:
            shutil.copyfile(origin, partial)
        if move:
            origin.unlink()
    return target


def delete(name: str, kind: Literal["file", "folder", "either"] = "file", *, required: bool = False) -> None:
    if not name:
        raise UsageError("The path to delete is empty.", "Set the context variable that it comes from.")
    path = local_path(name)
    if path.is_file() and kind != "folder":
        path.unlink()
    elif path.is_dir() and kind != "file":
        shutil.rmtree(path)
    elif required:
        raise InputError(f"There is no {kind.replace('either', 'file or folder')} {path} to delete.")


def zip_folder(folder: str, target: str, masks: Sequence[str] = ("*",), *, recursive: bool = True) -> None:
    root, archive = local_path(folder).absolute(), local_path(target).absolute()
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    paths = dict.fromkeys(list_files(folder, masks, recursive=recursive))
    with (
        write_atomically(archive) as partial,
        ZipFile(partial, "w", ZIP_DEFLATED, strict_timestamps=False) as packed,
    ):
        for path in paths:
            if path != archive:
                packed.write(path, path.relative_to(root))


def temporary_file(template: str, suffix: str, folder: str | None = None, *, remove: bool = True) -> str:
    """A new, empty file. With `remove`, it is deleted after the run."""
    if folder:
        local_path(folder).mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(f".{suffix}", template.replace("XXXX", ""), folder and local_path(folder))
    os.close(handle)
    if remove:
        weakref.finalize(job_state(), Path(name).unlink, missing_ok=True)
    return name

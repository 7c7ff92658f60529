"""What the actions of a workflow need: handling failures, moving files, and running scripts."""

import filecmp
import math
import os
import re
import shutil
import subprocess
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import javaproperties

from subjob.compat import java
from subjob.compat.hop.file_io.files import find_files, path
from subjob.compat.hop.variables import Reach, current, expand, set_variable, variable
from subjob.control import abort, current_context, note_change, warn
from subjob.errors import CancelError, Code, InputError, UsageError
from subjob.files.disk import write_atomically
from subjob.rows import Row


def handled(action: str, error: Exception) -> None:
    """Call it where the workflow goes on after a failure. The run then ends with code 2 at least."""
    if isinstance(error, CancelError) or current().is_aborted:
        raise error
    warn(f"{action} failed, and the run went on.", Code.FALLBACK)


@contextmanager
def branch(name: str, failures: list[Exception] | None = None) -> Iterator[None]:
    """In Hop, the next branch runs even if this one fails, and it doesn't get this one's results.

    Parallel branches collect their `failures`. They start with no result rows, and their results add up.
    """
    scope = current()
    rows, files = scope.rows, dict(scope.files)
    if failures is not None:
        rows, scope.rows = scope.result_rows, []
    try:
        yield
    except Exception as error:
        handled(name, error)
        if failures is not None:
            failures.append(error)
    if failures is None:
        scope.rows, scope.files = rows, files
    else:
        scope.rows, scope.files = [*(rows or ()), *scope.result_rows], files | scope.files


def abort_all_branches(message: str) -> NoReturn:
    current().is_aborted = True
    abort(message)


def each_result_row() -> Iterator[Row]:
    """During each turn, that row is the only result row."""
    scope = current()
    for row in list(scope.result_rows):
        scope.rows = [row]
        yield row


def result_value(name: str) -> Any:
    """From the first result row."""
    found = current().result_rows
    names = {each.lower(): each for each in found[0]} if found else {}
    if name.lower() not in names:
        raise InputError(f"The result rows have no field {name}.")
    return found[0][names[name.lower()]]


def set_variables_from(file: Path, reach: Reach) -> None:
    for name, value in javaproperties.loads(file.read_text("utf-8")).items():
        set_variable(name, expand(value), reach)


def count_rows(connection: str, table: str = "", query: str = "") -> int:
    with current_context().connect(connection) as db:
        if query:
            with db.snapshot([]), db.stream_result(query.rstrip(";")) as result:
                return sum(1 for _ in result)
        return int(db.fetch_all(f"SELECT COUNT(*) FROM {db.quote_table(db.find_table(table))}")[0][0])


def has_table(connection: str, table: str, columns: Sequence[str] = ()) -> bool:
    with current_context().connect(connection) as db:
        try:
            names = db.read_schema(db.find_table(table)).names
        except InputError, UsageError:
            return False
    return {name.lower() for name in columns} <= {name.lower() for name in names}


def check_connection(connection: str) -> None:
    with current_context().connect(connection) as db:
        db.is_alive()


def create_file(file: Path, *, must_be_new: bool = False) -> None:
    if must_be_new or not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(exist_ok=False)


def write_file(file: Path, text: str, encoding: str = "utf-8", append: bool = False) -> None:
    before = file.read_bytes() if append and file.exists() else b""
    with write_atomically(file) as partial_path:
        partial_path.write_bytes(before + text.encode(encoding))


def delete_folder(folder: Path) -> None:
    if any(each.is_relative_to(folder.resolve()) for each in (Path.cwd(), Path.home())):
        raise UsageError(f"{folder} holds the working or the home folder, so it was not deleted.")
    if folder.exists():
        shutil.rmtree(folder)


def files_in(name: str, mask: str = "", subfolders: bool = False, exclude: str = "") -> list[Path]:
    """A file, or the files of a folder. With no mask, all of them."""
    return find_files(name, mask or ".*", exclude, subfolders)


def delete_files(files: Iterable[Path]) -> None:
    for file in files:
        file.unlink()


def same_content(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def copy_files(
    name: str,
    target: Path,
    mask: str = "",
    *,
    subfolders: bool = False,
    to_file: bool = False,
    create_folder: bool = False,
    if_exists: str = "skip",
    empty_folders: bool = False,
    move: bool = False,
) -> list[Path]:
    """Copy a file or a folder's files, and return the copies. `if_exists` may be overwrite or fail."""
    source, folder = path(name), target.parent if to_file else target
    if not source.exists() or not (create_folder or folder.is_dir()):
        raise InputError(f"There is no {folder if source.exists() else source}.")
    if source.is_dir() and to_file:
        raise InputError(f"{source} is a folder, so it can't become the file {target}.")
    start, copies = source if source.is_dir() else source.parent, []
    folder.mkdir(parents=True, exist_ok=True)
    for each in (
        find_files(name, ".*", subfolders=True, kind="folders") if empty_folders and source.is_dir() else ()
    ):
        (target / each.relative_to(start)).mkdir(parents=True, exist_ok=True)
    for file in files_in(name, mask, subfolders):
        copy = target if to_file else target / file.relative_to(start)
        if copy.exists() and if_exists == "fail":
            raise InputError(f"{copy} exists already.")
        if (if_exists == "overwrite" or not copy.exists()) and copy.resolve() != file.resolve():
            with write_atomically(copy) as partial_path:
                (shutil.copy2 if move else shutil.copyfile)(file, partial_path)
            copies.append(copy)
            if move:
                file.unlink()
    return copies


def result_files(mask: str = "", exclude: str = "") -> list[Path]:
    """Those whose names match. All the result files must still exist."""
    files = list(current().files)
    if missing := [file for file in files if not file.exists()]:
        raise InputError(f"There is no {missing[0]}, which is one of the result files.")
    return [x for x in files if java.matches(x.name, mask or ".*") and not java.matches(x.name, exclude)]


def zip_files(name: str, files: Sequence[Path], archive: Path) -> None:
    start = path(name) if path(name).is_dir() else path(name).parent
    with (
        write_atomically(archive) as partial_path,
        zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for file in (each for each in files if each != archive):
            packed.write(file, file.relative_to(start))


def unzip_files(
    archives: Sequence[Path], folder: Path, mask: str = "", exclude: str = "", overwrite: bool = False
) -> list[Path]:
    """The masks apply to an entry's whole address, as in Hop."""
    unpacked = []
    for archive in archives:
        with zipfile.ZipFile(archive) as packed:
            for entry in packed.infolist():
                address, file = f"zip:file://{archive}!/{entry.filename}", (folder / entry.filename).resolve()
                if not file.is_relative_to(folder.resolve()):
                    raise InputError(f"{archive} has an entry that would be outside {folder}.")
                is_wanted = java.matches(address, mask or ".*") and not java.matches(address, exclude)
                if is_wanted and not entry.is_dir() and (overwrite or not file.exists()):
                    with write_atomically(file) as partial_path, partial_path.open("wb") as copy:
                        shutil.copyfileobj(packed.open(entry), copy)
                    unpacked.append(file)
    return unpacked


def run_shell(script: str | Path, arguments: Sequence[str] = (), folder: Path | None = None) -> None:
    """Run a script's text or its file. It and the programs that it starts get the variables."""
    text = script if isinstance(script, str) else script.read_text(errors="replace")
    found = {name: variable(name) for name in re.findall(r"\$\{?(\w+)", text)}
    names = (*current_context().variables, *current().variables)
    others = {name.upper(): expand(variable(name)) for name in names if "=" not in name}
    named = {name: expand(value) for name, value in found.items() if value is not None}
    environment = others | dict(os.environ) | named
    with TemporaryDirectory() as temporary:
        if isinstance(script, str):
            (script := Path(temporary, "script")).write_text(text.replace("\r\n", "\n"))
            script.chmod(0o700)
        shell = [] if text.startswith(("#!", "\x7fELF")) else ["sh"]
        code = subprocess.run([*shell, script, *arguments], cwd=folder, env=environment).returncode
    if code:
        abort(f"The script ended with code {code}.")


def repeat_is_over(name: str, value: str = "") -> bool:
    """Whether the variable has this value, or any value if none is given, or End repeat has run."""
    scope = current()
    found = scope.left_by_child.get(name.lower(), variable(name, "")) if name else ""
    scope.left_by_child = {}
    has_ended, scope.repeat_has_ended = scope.repeat_has_ended, False
    return has_ended or bool(found and (not value or found.lower() == value.lower()))


def end_repeat() -> None:
    if (parent := current().parent) and parent.is_repeating:
        parent.repeat_has_ended = True


@contextmanager
def repeating() -> Iterator[None]:
    """Repeat looks at its variable as the child left it."""
    scope = current()
    scope.is_repeating = True
    try:
        yield
    finally:
        scope.is_repeating = False


@contextmanager
def passing(variables: Mapping[str, str]) -> Iterator[None]:
    """Variables for the children that are called in this block, and that are not their parameters."""
    own, given = current().variables, {name.lower(): value for name, value in variables.items()}
    before = {name: own[name] for name in given if name in own}
    own.update(given)
    try:
        yield
    finally:
        for name in (name for name, value in given.items() if own[name] == value):
            del own[name]
            own.update({name: before[name]} if name in before else {})


def number(text: str) -> float:
    """NaN for a text that is no number, so that no comparison with it holds."""
    try:
        return java.parse_double(text)
    except ValueError:
        return math.nan


def truncate(connection: str, table: str) -> None:
    db = current_context().writer(connection, table)
    db.execute(f"DELETE FROM {db.quote_table(db.find_table(table))}")
    note_change(f"{connection}: table {table} was emptied")


def wait_for_file(file: Path, timeout: float, delay: float) -> bool:
    """In seconds. With a timeout of 0 it waits for ever."""
    end = time.monotonic() + (timeout or math.inf)
    while not file.exists() and time.monotonic() < end:
        time.sleep(max(0, min(delay or 1, end - time.monotonic())))
    return file.exists()

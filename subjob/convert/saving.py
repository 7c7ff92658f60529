"""Writing the converted project. A file that the user has edited is never overwritten."""

import hashlib
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

from subjob.convert import report
from subjob.convert.model import Project
from subjob.convert.modules import with_imports, write_modules
from subjob.errors import SubjobError, UsageError
from subjob.projects import templates
from subjob.projects.scaffold import create_project

REPORT = "conversion.md"
_CHECKSUMS = ".conversion-checksums.json"  # of the files as they were written, which shows later edits
_RUFF_SETTINGS = 'line-length = 110\n\n[lint]\nselect = ["E4", "E7", "E9", "F", "I"]\n'


def save(project: Project, folder: Path) -> list[str]:
    """Write the project's files. Returns those that were kept, because they have been edited."""
    files: dict[str, str | bytes] = {**write_modules(project.jobs), "ruff.toml": _RUFF_SETTINGS}
    # Otherwise pytest would run a job whose name starts with "test".
    files["pytest.ini"] = templates.PYTEST_INI + "norecursedirs = .* jobs venv\n"
    for path, content in project.files.items():
        files[path] = with_imports(content) if path.endswith(".py") and isinstance(content, str) else content
    files |= {"conversion.json": report.as_json(project), REPORT: report.as_markdown(project)}
    with TemporaryDirectory() as temporary:
        draft = Path(temporary, folder.resolve().name)
        paths = create_project(draft, files, project.contexts, project.schedules)
        _format(draft)
        contents = {path.relative_to(draft).as_posix(): path.read_bytes() for path in paths}
    try:
        return _update(folder, contents)
    except OSError as error:
        raise UsageError(
            f"{error.filename or folder} can't be written: {error.strerror}.", "Choose another folder."
        ) from None


def _format(folder: Path) -> None:
    # These rules remove unused imports and variables, and a needless `pass`. They keep every call.
    tidy = ["check", "--fix-only", "--unsafe-fixes", "--select", "I,F401,F541,F841,E713,E714,PIE790"]
    for arguments in (tidy, ["format"]):
        command = [
            find_ruff_bin(),
            *arguments,
            "--no-cache",
            "--no-respect-gitignore",
            "--config",
            "exclude=[]",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise SubjobError(f"Ruff could not format the converted jobs: {done.stderr.strip()}")


def _update(folder: Path, contents: dict[str, bytes]) -> list[str]:
    checksums, kept = _read_checksums(folder / _CHECKSUMS), []
    for name, content in contents.items():
        path = folder / name
        found = _checksum(path.read_bytes()) if path.exists() else None
        if found != _checksum(content):
            if path.is_symlink() or found not in (None, checksums.get(name)):
                kept.append(name)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        checksums[name] = _checksum(content)
    (folder / _CHECKSUMS).write_text(json.dumps(checksums, indent=0, sort_keys=True) + "\n")
    return kept


def _read_checksums(path: Path) -> dict[str, str]:
    """Without them, every file that differs counts as edited."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

"""Where a run's files are: a staging directory before the commit, and the run's own directory after it.

Unlike a transaction's temporary files, the staging directory outlives a process that is killed after its
commit, so the next run can deliver it. Each file is also linked into `output_dir`, until a later run's file
replaces the link.
"""

import shutil
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile
from urllib.parse import quote

from subjob.configuration.settings import RUNS_DIRECTORY
from subjob.errors import InputError
from subjob.files.disk import translate_write_errors, write_atomically


def check_writable(output_dir: Path) -> None:
    runs_directory = output_dir / RUNS_DIRECTORY
    for directory in [output_dir, runs_directory] if runs_directory.exists() else [output_dir]:
        try:
            with translate_write_errors(directory):
                directory.mkdir(parents=True, exist_ok=True)
                TemporaryFile(dir=directory).close()
        except InputError as error:
            error.remedy += " Or set output_dir to another directory."
            raise


def list_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*"))


class RunDirectories:
    """`owner` is the same for every run of a table. `run_id` is the flow run's id and its attempt."""

    def __init__(self, output_dir: Path, owner: str, run_id: str, started_at: datetime) -> None:
        flow_run_id, _, attempt = run_id.partition(" ")
        suffix = "" if attempt in ("", "1") else f"_{attempt}"
        name = f"{started_at:%Y%m%d_%H%M%S}_{flow_run_id[-6:]}{suffix}"  # ends like the run's name in the UI
        self.output = output_dir
        self.run = output_dir / RUNS_DIRECTORY / quote(name, safe="")
        self.staging = output_dir / f".{quote(owner, safe='')}.partial" / quote(run_id, safe="")

    def link_as_latest(self, source_directory: Path) -> None:
        for path in list_files(source_directory):
            with write_atomically(self.output / path.name) as temporary_path:
                temporary_path.unlink()
                try:
                    temporary_path.hardlink_to(path)
                except OSError:  # the file system has no hard links
                    shutil.copy(path, temporary_path)

    def remove_stale_links(self, names: Iterable[str]) -> None:
        """Remove those of `names` that this run didn't write."""
        for name in set(names) - {path.name for path in list_files(self.run)}:
            with translate_write_errors(self.output / name):
                (self.output / name).unlink(missing_ok=True)

    def deliver(self) -> list[Path]:
        """Move the staged files to the run's directory, and delete those of runs that didn't commit."""
        paths = list_files(self.staging)
        with translate_write_errors(self.run):
            for path in paths:
                self.run.mkdir(parents=True, exist_ok=True)  # a dry run in the same job creates it too
                shutil.move(path, self.run / path.name)
        self.discard_staging()
        return list_files(self.run) if paths else []

    def discard_staging(self) -> None:
        shutil.rmtree(self.staging.parent, ignore_errors=True)

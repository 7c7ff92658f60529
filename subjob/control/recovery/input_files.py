"""The input files as the earlier attempts saw them: without late arrivals, and with those that were moved."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from pathlib import Path

from subjob.control.recording.step_record import Listing, SelectedFile, StepRecord
from subjob.files.file_state import get_arrival_time, read_file_state
from subjob.files.listing import list_matches


def is_moved(file: SelectedFile, *, is_finished: bool) -> bool:
    """A file at the old path in another state is a new one with the same name."""
    if not file.moves_to or read_file_state(file.path) == file.state:
        return False
    return is_finished or file.moves_to.is_file()


class InputFiles:
    def __init__(self) -> None:
        self.moved_paths: dict[Path, Path] = {}  # until this attempt passes the step that moved each
        self.late_paths: set[Path] = set()
        self._originals: dict[Path, Path] = {}
        self._movers: dict[Path, set[str]] = {}  # the keys of that step and its callers
        self._fixed_until = datetime.min.replace(tzinfo=UTC)

    def load_moves(self, records: Iterable[StepRecord]) -> None:
        selections = ((record, record.file_choice) for record in records if record.file_choice)
        for record, selection in sorted(selections, key=lambda pair: pair[1].chosen_at, reverse=True):
            for file in selection.files:
                # Under another name, a file may have another format or go to another table.
                if file.moves_to and file.moves_to.name == file.path.name:
                    location = self.moved_paths.get(file.moves_to.absolute(), file.moves_to)
                    if is_moved(file, is_finished=selection.is_finished) and location.is_file():
                        self.moved_paths[file.path.absolute()] = location
                        self._movers[file.path.absolute()] = {record.key, *record.callers}
        self._index_originals()

    def restore(self, moved: dict[Path, Path], late: set[Path]) -> None:
        """Set the state of the run's process on a Dask worker."""
        self.moved_paths, self.late_paths = moved, late
        self._index_originals()

    def find_late_files(self, records: Collection[StepRecord], skipped_keys: Collection[str]) -> None:
        """A listing is fixed once work that is not repeated has followed it. Later arrivals are hidden."""
        final = (record for record in records if record.key in skipped_keys or _is_irreversible(record))
        self._fixed_until = max((record.updated_at for record in final), default=self._fixed_until)
        # A file that is older than the last completed step may be that step's output.
        completed = (record for record in records if record.status == "completed" and not record.is_handler)
        cutoff = max((record.updated_at for record in completed), default=self._fixed_until).timestamp()
        patterns = {pattern for record in records for pattern in self._get_fixed_listings(record)}
        candidates = {path.absolute() for pattern in patterns for path in list_matches(pattern)}
        for record in records:
            self.late_paths |= record.late_files
            candidates.difference_update(record.files_written, record.files_read, record.files_referenced)
        self.late_paths.update(path for path in candidates if get_arrival_time(path) > cutoff)
        for record in records:
            for listing in self._get_fixed_listings(record).values():
                self.late_paths.difference_update(listing.paths)

    def inherit_files(self, previous: StepRecord, record: StepRecord) -> None:
        """Give a call that runs again the files that it had before."""
        record.listings = self._get_fixed_listings(previous)
        selection = previous.file_choice
        is_fixed = selection and selection.chosen_at <= self._fixed_until and _is_usable(previous)
        if selection and (selection.removes_files or is_fixed):
            record.file_choice, record.files_removed = selection.model_copy(), set(previous.files_removed)

    def get_original_path(self, path: Path) -> Path:
        return self._originals.get(path.absolute(), path.absolute())

    def release_moved_files(self, key: str) -> None:
        """For the steps after this call, the files that it moved are gone, as in the first attempt."""
        if paths := [path for path, keys in list(self._movers.items()) if key in keys]:
            for path in paths:
                self.moved_paths.pop(path, None)
                self._movers.pop(path, None)
            self._index_originals()
            self.release_late_files(paths)

    def release_late_files(self, removed_paths: Iterable[Path]) -> None:
        """Once a delivery has left its directory, later steps may start on the next one."""
        directories = {path.absolute().parent for path in removed_paths}
        self.late_paths -= {path for path in list(self.late_paths) if path.parent in directories}

    def _index_originals(self) -> None:
        # A file that was moved twice has two entries, and that of the first move comes last.
        self._originals = {location.absolute(): path for path, location in list(self.moved_paths.items())}

    def _get_fixed_listings(self, record: StepRecord) -> dict[Path, Listing]:
        listings = record.listings.items() if _is_usable(record) else ()
        return {pattern: listing for pattern, listing in listings if listing.listed_at <= self._fixed_until}


def _is_irreversible(record: StepRecord) -> bool:
    return not record.is_handler and (bool(record.effects) or record.removes_files)


def _is_usable(record: StepRecord) -> bool:
    """A step that failed with its files gets a new listing, because a new file may be the fix."""
    return not record.is_handler and (record.status != "failed" or record.kind == "job")

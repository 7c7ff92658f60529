"""What rows need from the job that runs them. Run control provides it, so this library needs no Prefect."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from subjob.configuration.services import Service
from subjob.databases import Database
from subjob.writing import OutputTransaction, RejectFile
from subjob.writing.reject_limit import RejectLimit


class Host(Protocol):
    @property
    def name(self) -> str:
        """The step's name."""

    @property
    def zone(self) -> ZoneInfo: ...

    @property
    def reject_limit(self) -> RejectLimit: ...

    @property
    def is_dry_run(self) -> bool: ...

    def connect(self, connection: str) -> AbstractContextManager[Database]:
        """Open a new connection for reading."""

    def is_same_database(self, connection: str, other: str) -> bool: ...

    def get_service(self, name: str) -> Service: ...

    def lock(self, connection: str, table: str) -> None: ...

    def open_transaction(self, rejects: RejectFile) -> OutputTransaction: ...

    def claim_api_write(self, service: str, *, is_idempotent: bool) -> None:
        """Call this before the first request, so that a resumed run does not send it twice."""

    def release_api_write(self, service: str) -> None:
        """Release the claim, because the service has certainly acted on no request."""

    def create_reject_file(self, name: str, prefix: str = "rejected") -> RejectFile: ...

    def note_read(self, path: Path) -> None: ...

    def note_file(self, path: Path, *, is_report: bool = False) -> None: ...

    def record_tables_read(self, connection: str, *tables: str) -> None: ...

    def count(self, **rows: int) -> None: ...

    def warn(self, message: str, code: int = ...) -> None: ...

    def report(self, title: str, rows: Sequence[Mapping[str, Any]]) -> None: ...

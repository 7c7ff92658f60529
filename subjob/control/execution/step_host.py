"""Joins `subjob.rows` to the step that uses it: its connections, locks, counts and reject file."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any
from zoneinfo import ZoneInfo

from subjob.configuration.services import Service
from subjob.control import reporting, writing
from subjob.control.execution.output_guards import check_visible
from subjob.control.monitoring import lineage
from subjob.control.recording.custom_sql import suspend_custom_sql
from subjob.control.recording.effects import claim_effects, release_effects
from subjob.control.recording.step_record import Effect, get_database_id
from subjob.control.reject_limits import get_reject_limit, set_reject_arguments
from subjob.control.scopes import CallScope
from subjob.databases import Database
from subjob.writing import OutputTransaction, RejectFile
from subjob.writing.reject_limit import RejectLimit


class StepHost:
    """The `Host` for one attempt at a step or a job."""

    count = staticmethod(reporting.count)
    warn = staticmethod(reporting.warn)
    report = staticmethod(reporting.report)
    note_read = staticmethod(reporting.note_read)
    note_file = staticmethod(reporting.note_file)
    record_tables_read = staticmethod(lineage.record_tables_read)
    create_reject_file = staticmethod(writing.create_reject_file)

    def __init__(self, scope: CallScope, arguments: Mapping[str, Any]) -> None:
        self.name, self.is_dry_run = scope.name, scope.is_dry
        self._scope, self._context = scope, scope.context
        set_reject_arguments(scope, arguments)

    @property
    def zone(self) -> ZoneInfo:
        return self._context.settings.zone

    @property
    def reject_limit(self) -> RejectLimit:
        return get_reject_limit(self._scope)

    def connect(self, connection: str) -> AbstractContextManager[Database]:
        check_visible(self._scope, connection)
        return self._context.open_connection(connection)

    def is_same_database(self, connection: str, other: str) -> bool:
        return get_database_id(self._context.url(connection)) == get_database_id(self._context.url(other))

    def get_service(self, name: str) -> Service:
        return self._context.settings.service(name)

    def lock(self, connection: str, table: str) -> None:
        if not self.is_dry_run:
            with suspend_custom_sql():
                self._context.writer(connection, table)

    def open_transaction(self, rejects: RejectFile) -> OutputTransaction:
        return writing.open_transaction(rejects)

    def claim_api_write(self, service: str, *, is_idempotent: bool) -> None:
        claim_effects("api", [service], is_idempotent=is_idempotent)

    def release_api_write(self, service: str) -> None:
        release_effects([Effect("api", service)])

"""Recording a step's effects and table writes, so that a resumed run neither repeats nor reorders them."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from subjob.control.execution.output_guards import check_committed
from subjob.control.recording.step_record import (
    Effect,
    EffectKind,
    StepRecord,
    TableId,
    TableWrite,
    WriteMode,
)
from subjob.control.recovery.replay import InDoubtError
from subjob.control.scopes import CallScope, get_current_scope
from subjob.databases import Database


def claim_effects(kind: EffectKind, targets: Sequence[str], *, is_idempotent: bool = False) -> list[Effect]:
    """Call this just before the effect. Return the claims, which `release_effects` takes back.

    A resumed run skips the step, or refuses if the step did not complete.
    """
    scope = get_current_scope()
    effects, recorder = [Effect(kind, target) for target in targets], scope.run.recorder
    if kind == "update" and (scope.record.is_handler or scope.retried_step):
        scope.unclaimed_updates += effects
    if not targets or (scope.record.is_handler and kind != "append"):
        return []
    # The author has declared a step with retries safe to run again, which an append or a mail never is.
    retried_step = scope.retried_step if kind not in ("append", "mail") else None
    if is_idempotent or retried_step:
        (retried_step or scope).record.has_idempotent_effect = True
        return []
    for effect in () if scope.record.is_handler else effects:
        recorder.replay.check_effect([call.record for call in (scope, *scope.iter_callers())], effect)
    scope.record.effects += effects
    try:
        is_first = recorder.save(scope, is_exclusive=kind == "append" and not scope.record.is_handler)
    except BaseException:
        release_effects(effects)
        raise
    if not is_first:
        raise InDoubtError(effects)
    return effects


def release_effects(effects: Iterable[Effect], scope: CallScope | None = None) -> None:
    """Release the claims of effects that certainly have not happened. By default, in the running call."""
    claims = (scope or get_current_scope()).record.effects
    for effect in effects:
        if effect in claims:
            claims.remove(effect)


def claim_table_writes(connection: str, modes: Mapping[str, WriteMode]) -> list[Effect]:
    """Call this just before the commit. An append is an effect, and so is a write to a table that it read."""
    scope = get_current_scope()
    check_table_writes(connection, modes)
    url = scope.context.url(connection)
    tables_read = {table for record in _list_repeated_records(scope) for table in record.tables_read}
    appended = [name for name in modes if modes[name] == "append"]
    updated = [name for name in modes if name not in appended and TableId.from_name(url, name) in tables_read]
    return claim_effects("append", appended) + claim_effects("update", updated)


def claim_file_writes(paths: Iterable[Path], appended_paths: Sequence[Path]) -> None:
    """Call this just before the renames. As for tables, appending and rewriting an input are effects."""
    scope = get_current_scope()
    paths_read = {path for record in _list_repeated_records(scope) for path in record.files_read}
    inputs = {path.resolve(): path for path in paths_read - scope.path_arguments}
    claim_effects("append", list(map(str, appended_paths)))
    claim_effects("update", [str(inputs[path]) for path in paths if path in inputs])
    scope.record.files_appended.update(appended_paths)


def _list_repeated_records(scope: CallScope) -> list[StepRecord]:
    """If the call runs again, so do its steps that have no stored result. Built-in flows expect that."""
    records = [child.record for child in list(scope.children.values()) if child.record.result is None]
    return [record for record in (scope.record, *records) if record.kind != "flow_step"]


def check_table_writes(connection: str, modes: Mapping[str, WriteMode]) -> None:
    scope = get_current_scope()
    for name, mode in modes.items():
        table = TableId.from_name(scope.context.url(connection), name)
        check_committed(scope, table)
        if not scope.record.is_handler:
            scope.run.recorder.replay.check_write(scope.record, table, is_append=mode == "append")


def record_table_writes(
    connection: str, db: Database | None, modes: Mapping[str, WriteMode], effects: Sequence[Effect]
) -> None:
    """Call this after the write. Inside the job's own transaction, it counts only once that commits."""
    scope = get_current_scope()
    url = scope.context.url(connection)
    writes = {TableWrite(TableId.from_name(url, name), mode) for name, mode in modes.items()}
    scope.record.table_writes |= writes
    if db and db.in_transaction:
        for call in (scope, *scope.iter_callers()):
            call.open_transactions += 1
        db.add_transaction_listener(partial(_end_transaction, scope, writes, effects))
    else:
        for write in writes:
            scope.run.write_labels.record_commit(write)


def _end_transaction(
    scope: CallScope, writes: set[TableWrite], effects: Sequence[Effect], is_committed: bool
) -> None:
    if sys.is_finalizing():  # the job never ended its transaction, and the run is over
        return
    if is_committed:
        for write in writes:
            scope.run.write_labels.record_commit(write)
    else:
        release_effects(effects, scope)
    for call in (scope, *scope.iter_callers()):
        call.open_transactions -= 1
        has_ended = call.record.status != "running"
        if not is_committed and (has_ended or call is scope):
            call.record.table_writes -= writes
        if has_ended:
            if not is_committed:
                call.record.status = "failed"
            if not call.open_transactions:
                scope.run.recorder.store_ended_call(call)

"""What a worker asks the run's process to do for it. These functions run there, inside the step."""

from collections.abc import Sequence
from pathlib import Path

from subjob.control.recording.custom_sql import suspend_custom_sql
from subjob.control.recording.step_record import StepRecord
from subjob.control.reporting import current_context
from subjob.control.scopes import get_current_scope
from subjob.control.writing import create_reject_file
from subjob.errors import UsageError
from subjob.files import Rejected
from subjob.rows.step import get_current_step
from subjob.writing.pending import PendingOutput


def lock_table(connection: str, table: str) -> None:
    with suspend_custom_sql():
        current_context().writer(connection, table)


def is_same_database(connection: str, other: str) -> bool:
    """A worker has no URL for a connection whose secret it lacks, though it can write rows to it."""
    return get_current_step().host.is_same_database(connection, other)


def claim_api_write(service: str, is_idempotent: bool) -> None:
    get_current_step().host.claim_api_write(service, is_idempotent=is_idempotent)


def release_api_write(service: str) -> None:
    get_current_step().host.release_api_write(service)


def authorize_write(connection: str, tables: Sequence[str]) -> None:
    """The worker is about to write on a connection of its own, under the run's locks."""
    context = current_context()
    with context.writers.lock:
        if context.writer(connection, *tables).in_transaction:
            raise UsageError(
                f"The job has a transaction open on {connection}, and a Dask worker can't join it.",
                "Write with rows.to_table, or keep the step off the cluster with @step(local=True).",
                id="cluster.open_transaction",
                connection=connection,
            )


def commit_outputs(
    outputs: list[PendingOutput], rejected_rows: list[tuple[str, Rejected]], worker_record: StepRecord
) -> None:
    """A resumed run must not repeat a write to what `worker_record` has read."""
    step, record = get_current_step(), get_current_scope().record
    record.tables_read |= worker_record.tables_read
    record.files_read |= worker_record.files_read
    step.rejects.add(rejected_rows)
    step.transaction.pending += outputs
    step.commit()


def save_rows(name: str, prefix: str, rows: Sequence[tuple[str, Rejected]]) -> Path | None:
    """Write a file like a reject file, such as that of the rows that fail a check."""
    rejects = create_reject_file(name, prefix)
    rejects.add(rows)
    rejects.write()
    return rejects.path

"""The bulk path into a table: check a batch and encode it while the one before is being sent."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from subjob.databases.access import TableAccess
from subjob.databases.value_errors import build_unfit_value_error
from subjob.schemas.physical import PhysicalColumn, PhysicalTable
from subjob.schemas.text import ValueConversionError, get_source_type
from subjob.schemas.validation import validate_values

BATCH_ROWS = 65_536
BATCH_BYTES = 8 << 20


def split_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        max_row_count = max(1, min(BATCH_ROWS, len(batch) * BATCH_BYTES // max(batch.nbytes, 1)))
        for start in range(0, len(batch), max_row_count):
            yield batch.slice(start, max_row_count)


@contextmanager
def locate_conversion_errors(
    db: TableAccess, table: PhysicalTable, batch: pa.RecordBatch | None = None, rows_before: int = 0
) -> Iterator[None]:
    """Add the table and the row to a value conversion error."""
    try:
        with db.translate_errors():
            yield
    except ValueConversionError as error:
        if batch is not None and error.row is not None:
            error.values = batch.slice(error.row, 1).to_pylist()[0]
        raise build_unfit_value_error(error, db.name, rows_before, table) from None


def fit_batch(
    db: TableAccess, table: PhysicalTable, batch: pa.RecordBatch
) -> tuple[list[PhysicalColumn], list[pa.Array]]:
    """Return the table's columns for the batch, and its values as text that those store exactly."""
    origins = list(map(get_source_type, batch.schema))
    names = batch.schema.names
    fields = [
        db.get_effective_column(table[name], origin) for name, origin in zip(names, origins, strict=True)
    ]
    return fields, [
        validate_values(field, values, origin, is_trusted=db.is_text_trusted or values.type != pa.string())
        for field, values, origin in zip(fields, batch.columns, origins, strict=True)
    ]


def load_batches(
    db: TableAccess, table: PhysicalTable, batches: Iterable[pa.RecordBatch], into: str | None = None
) -> int:
    """Write rows that must fit `table`, to it or to the table `into`. The caller owns the transaction."""

    def send_batch(send: Callable[[], None], batch: pa.RecordBatch, rows_before: int) -> None:
        with locate_conversion_errors(db, table, batch, rows_before):
            send()

    row_count = 0
    pending_send: Future[None] | None = None
    with ExitStack() as verification:
        record_rows = verification.enter_context(db.verify_written_rows(into or table.name, table.key))
        with db.apply_write_settings(table.fields), ThreadPoolExecutor(1, "subjob-sender") as sender:
            for batch in split_batches(batches):
                with locate_conversion_errors(db, table, batch, row_count):
                    fields, columns = fit_batch(db, table, batch)
                    send = db.encode(into or table.name, fields, columns)
                    record_rows(fields, columns)
                if pending_send:
                    pending_send.result()
                if db.runs_in_process:
                    send_batch(send, batch, row_count)
                else:
                    pending_send = sender.submit(send_batch, send, batch, row_count)
                row_count += len(batch)
            if pending_send:
                pending_send.result()
        with locate_conversion_errors(db, table):
            verification.close()
    return row_count

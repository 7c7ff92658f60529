"""Corrects the versions that an earlier release started at their effective time in UTC."""

from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa

from subjob.schemas.physical import PhysicalType
from subjob.schemas.text import to_text
from subjob.streams.spool import Spool
from subjob.writing.table_writer import TableWriter
from subjob.writing.versioning.version_times import convert_effective, needs_conversion


def migrate_utc_versions(writer: TableWriter, effective: str, valid_from: str, valid_to: str) -> None:
    """Convert each `valid_from` that was copied from `effective` without a change of time zone.

    A `valid_to` is converted if such a version starts at it. Any other one is in the context's zone already.
    """
    table, key, zone = writer.build_merge(writer.plan.key).table, writer.plan.key, writer.plan.history.zone
    kinds = {table[effective].kind, table[valid_from].kind}
    if not table.key or kinds != {PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ}:
        return
    if not needs_conversion(table[effective], table[valid_from], zone):
        return
    columns = table.select_columns([*table.key, *key, effective, valid_from, valid_to])
    rows = Spool(writer.db.read_rows(columns))

    def list_boundaries(batch: pa.RecordBatch, name: str) -> Iterator[tuple[str | None, ...]]:
        return zip(*(to_text(batch[column]).to_pylist() for column in (*key, name)), strict=True)

    converted_starts = {}
    for batch in rows:
        starts = convert_effective(batch[effective], table[effective], table[valid_from], zone).to_pylist()
        for boundary, copied, start in zip(
            list_boundaries(batch, valid_from), list_boundaries(batch, effective), starts, strict=True
        ):
            if _is_same_time(boundary[-1], copied[-1]) and not _is_same_time(boundary[-1], start):
                converted_starts[boundary] = start
    if not converted_starts:
        return

    def convert_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        converted = batch.select(table.key)
        for name in (valid_from, valid_to):
            times = (converted_starts.get(bound, bound[-1]) for bound in list_boundaries(batch, name))
            converted = converted.append_column(name, pa.array(times, pa.string()))
        return converted

    writer.build_merge(table.key).update_existing(map(convert_batch, rows))
    writer.counts.warnings.append(
        f"Table {writer.plan.name}: {len(converted_starts):,} version(s) started at {effective} in UTC. "
        f"Their {valid_from} and the preceding {valid_to} were converted to the time zone {zone}."
    )


def _is_same_time(first: str | None, second: str | None) -> bool:
    try:
        return datetime.fromisoformat(first or "") == datetime.fromisoformat(second or "")
    except ValueError:  # NULL, or PostgreSQL's `infinity`
        return False

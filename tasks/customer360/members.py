"""Reading Marketing's members file."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subjob.configuration.settings import format_setting_hint, require_key
from subjob.control import count, current_context, note_read, progress, step
from subjob.customer360.frames import conform_rows
from subjob.customer360.model import MEMBER_FIELDS, MEMBERS, MEMBERS_FILE, add_extra_columns, get_extra_field
from subjob.customer360.partitions import split_by_id
from subjob.customer360.settings import ShopSettings
from subjob.customer360.split_table import SplitTable
from subjob.errors import InputError
from subjob.files import Batch, Reader, read, wait_until_file_stable
from subjob.schemas.text import has_any_character

STABLE_SECONDS = 3  # a file that changed more recently than this may still be growing
MAX_MEMBERS = 50_000_000


@step(retry=True)
def read_members() -> SplitTable:
    settings = current_context().settings.section(ShopSettings)
    path = get_members_path(settings)
    wait_until_file_stable(path, STABLE_SECONDS)
    note_read(path)
    reader = _open_members(settings)
    with progress("Member rows read") as advance:
        members = split_by_id(_iter_member_batches(reader, list(settings.members.extra_headers), advance))
    if not len(members):
        raise InputError(
            f"{reader.place} has no members.",
            "Check the export: it has a header and no rows.",
            id="members.empty",
            path=path,
        )
    count(input=len(members))
    return members


def _iter_member_batches(
    reader: Reader, extra_columns: list[str], on_progress: Callable[[int], None]
) -> Iterator[pa.RecordBatch]:
    row_count = 0
    for batch in reader:
        rows = _convert_batch(batch, extra_columns)
        if (row_count := row_count + len(rows)) > MAX_MEMBERS:
            raise InputError(
                f"{reader.place} has more than the {MAX_MEMBERS:,} members that one run holds.",
                "Split the customers among contexts, each with a warehouse.table of its own.",
                id="members.too_many",
            )
        yield from rows.to_batches()
        on_progress(len(rows))


def get_members_path(settings: ShopSettings) -> Path:
    return require_key(settings.input_file_path, "input_file_path")


def check_members_exist(settings: ShopSettings) -> None:
    if not (path := get_members_path(settings)).is_file():
        raise InputError(
            f"There is no file {path.absolute()}.",
            "Put the members file there, or change input_file_path. Then run again.",
            id="file.not_found",
            path=path,
        )


def check_members_header(settings: ShopSettings) -> None:
    """Fail as the flow would if the file can't be opened or lacks a column."""
    check_members_exist(settings)
    _open_members(settings)


def _open_members(settings: ShopSettings) -> Reader:
    layout = settings.members

    def format_remedy(key: str, example: str) -> str:
        if key == "rename":
            return format_setting_hint("members.column.FIELD", "column_1")
        if key.startswith("column.") and key.removeprefix("column.") not in MEMBER_FIELDS:
            return "The key members.keep must name it as the file does."
        return format_setting_hint(f"members.{key}", example)

    return read(
        get_members_path(settings),
        add_extra_columns(MEMBERS_FILE, layout.extra_headers),
        headers={**layout.extra_headers, **layout.column},
        optional=["referral_code"],
        footer_rows=0,  # a total is rejected like any other row that is no member
        format_hint=format_remedy,
        **layout.model_dump(include={"sheet", "encoding", "quote", "escape"}, exclude_none=True),
    )


def _convert_batch(batch: Batch, extra_columns: list[str]) -> pa.Table:
    fields = {name: name for name in MEMBER_FIELDS} | {get_extra_field(name): name for name in extra_columns}
    schema = pa.schema([*MEMBERS, *((get_extra_field(name), pa.string()) for name in extra_columns)])
    columns = {field: batch.data[name] for field, name in fields.items()}
    rows = conform_rows(pa.table(columns), schema, source_row=batch.rows)
    if batch.rejected:
        malformed = [
            {field: row.values[name] for field, name in fields.items()}
            | {"source_row": row.row, "read_error": f"The row is malformed: {row.reason}."}
            | {"all_cells": ",".join(row.fields or [])}
            for row in batch.rejected
        ]
        rows = pa.concat_tables([rows, pa.Table.from_pylist(malformed, schema)]).sort_by("source_row")
    return _replace_nul(rows, fields)


def _replace_nul(rows: pa.Table, fields: dict[str, str]) -> pa.Table:
    """PostgreSQL can't store this character, so one row that has it would fail the whole run."""
    for field, name in fields.items():
        if any(has_any_character(chunk, "\0") for chunk in rows[field].chunks):
            has_nul = pc.match_substring(rows[field], "\0").fill_null(False)
            message = f"The row is malformed: {name} holds a NUL character."
            texts = pc.replace_substring(rows[field], "\0", "\ufffd")
            read_errors = pc.if_else(has_nul, message, rows["read_error"])
            rows = conform_rows(rows, rows.schema, read_error=read_errors, **{field: texts})
    return rows

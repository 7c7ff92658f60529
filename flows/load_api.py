"""load-api: the records of a web API into a table.

pages ─ temporary file ─ plan: columns, types and key ─ load, in one transaction ─┬─ table and its cursor
                                                                                  └─ child tables
"""

from pathlib import Path

from subjob import job
from subjob.control.writing import parse_history_options
from subjob.services.api import ApiRequest, Method, ReplyFormat
from subjob.tasks.services import Destination, Since, fetch_from_api, load_records
from subjob.writing import IfExists
from subjob.writing.cursors import OVERLAP_MINUTES


@job
def load_api(
    service: str,
    target: str,
    table: str,
    path: str | None = None,
    if_exists: IfExists = "fail",
    key: list[str] | None = None,
    record: str | None = None,
    paging: str | None = None,
    total: str | None = None,
    since: str | None = None,
    since_param: str | None = None,
    overlap_minutes: float = OVERLAP_MINUTES,
    method: Method | None = None,
    body: str | None = None,
    child_tables: dict[str, str] | None = None,
    keep_json: list[str] | None = None,
    format: ReplyFormat | None = None,
    encoding: str | None = None,
    rename: dict[str, str] | None = None,
    schema_file: Path | None = None,
    max_rejects: int = 0,
    force: bool = False,
    effective_date: str | None = None,
    overwrite_columns: list[str] | None = None,
    close_missing: bool = False,
    history_columns: dict[str, str] | None = None,
    max_reject_percent: int | None = None,
    context: str | None = None,
) -> int:
    """Load all the pages of a web API into a table.

    Args:
        service: The name of the service in the context.
        target: The connection's name.
        table: TABLE or SCHEMA.TABLE.
        path: What follows the service's URL, such as orders?status=paid.
        if_exists: What to do with a table that exists: fail; append the rows; replace all its rows;
            upsert, which adds new keys and updates changed rows; or history, which keeps every version.
        key: The columns that identify a record. Default: the schema's key, or the table's.
        record: The JSON key or the XML element that holds the records, or a JSONPath; $ if the reply is one.
        paging: page:PARAMETER, offset:PARAMETER, cursor:PARAMETER=FIELD, or none. Default: follow links.
            Add 'until 400' or 'until repeat' if that is how the API responds after its last page.
        total: The field that states the number of records, or none. Default: one with a usual name.
        since: Read only what has changed since the last load, by this field, such as updated_at.
        since_param: The API's parameter for that, such as updated_since, or q=updated>{since}.
            For another format than ISO: {since:yyyy/MM/dd HH:mm}, {since:epoch} or {since:epoch_ms}.
        overlap_minutes: For since: how late a change may appear and still be found.
        method: Default: POST if there is a body, and GET if not.
        body: JSON, XML or a form to send. ${var.NAME} in it stands for a secret of the context.
        child_tables: The table for each nested list, such as {"lines": "order_lines"}.
        keep_json: The nested objects to keep as JSON text. The others become columns.
        format: The format of the replies, if their Content-Type doesn't give it.
        encoding: The encoding of the replies, such as cp1252, if it is not UTF-8 and they don't name it.
        rename: New names for fields, such as {"address.city": "city"}.
        schema_file: A YAML schema of the columns to load. Default: all the fields.
        max_rejects: How many records may be rejected before the load fails.
        force: Continue if a guard would stop the run: replace leaves few or no rows, a schema's column
            seems renamed, or a trigger changes a value.
        effective_date: For history: when the changes took effect, or a column with that date. Default: now.
        overwrite_columns: For history: the columns that change in all versions, and never start a new one.
        close_missing: For history: close the current version of each key that the source no longer has.
        history_columns: For history: other names for its columns, such as {"valid_from": "start_date"}.
        max_reject_percent: The share of the rows that may be rejected, whatever max_rejects is. Default: 50.
        context: The context to run in. Default: the default context.
    """
    history = parse_history_options(
        if_exists, effective_date, overwrite_columns, close_missing, history_columns
    )
    to = Destination(target, table, if_exists, key or [], child_tables or {}, history, force)
    request = ApiRequest(
        path or "", method=method, body=body or None, record=record, paging=paging, total=total, format=format
    )
    changes = Since(since, since_param, overlap_minutes)
    plans = fetch_from_api(
        service, request, to, changes, schema_file, keep_json or [], rename or {}, encoding
    )
    return load_records(to, plans, max_rejects)

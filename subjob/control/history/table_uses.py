"""Which jobs read or write a table."""

from dataclasses import dataclass
from datetime import datetime

from subjob.control.history.events import EventFilter, JournalReader, Substring


@dataclass
class TableUse:
    connection: str
    table: str
    flow: str
    step: str | None
    use: str  # "reads" or "writes"
    times: int
    last_used: datetime
    run_id: str  # of the job's last run that used it
    code: int | None  # of that run


def find_table_uses(journal: JournalReader, name: str) -> list[TableUse]:
    """The name is TABLE or SCHEMA.TABLE, in any letter case. Its connection may come before it."""
    requested_parts = _split_name(name.replace(":", "."))
    uses: dict[tuple[str | None, ...], TableUse] = {}
    codes: dict[str, int | None] = {}
    kinds = {"read_table": "reads", "write_table": "writes"}
    matches: list[EventFilter] = [{"kind": kind, "message": Substring(requested_parts[-1])} for kind in kinds]
    for event in journal.iter_events(*matches, {"kind": "end", "step_name": None}):
        if event.kind == "end":
            codes.setdefault(event.run_id, event.code)
            continue
        key = event.message, event.job_name, event.step_name, event.kind
        if key not in uses:
            connection, _, table = (event.message or "").partition(": ")
            parts = _split_name(table)
            if requested_parts not in (parts[-len(requested_parts) :], [connection, *parts]):
                continue
            location = connection, table, event.job_name, event.step_name
            code = codes.get(event.run_id)
            uses[key] = TableUse(*location, kinds[event.kind], 0, event.moment, event.run_id, code)
        uses[key].times += 1
    return sorted(uses.values(), key=lambda use: (use.connection, use.table, use.use == "reads", use.flow))


def _split_name(name: str) -> list[str]:
    return [part.strip(' "') for part in name.lower().split(".")]

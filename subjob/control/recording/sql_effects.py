"""What a SQL script writes, as far as its text shows, and the guard that makes it run once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from subjob.control.recording.effects import (
    check_table_writes,
    claim_effects,
    record_table_writes,
    release_effects,
)
from subjob.control.recording.step_record import ANY_TABLE, TableId, WriteMode
from subjob.control.scopes import get_current_scope
from subjob.databases import Database
from subjob.databases.scripts import ScriptRun, split_script
from subjob.databases.table_names import find_table_references
from subjob.errors import SubjobError

_NO_WRITE = re.compile(
    r"(?i)\W*(SELECT|WITH|VALUES|SHOW|SET|USE|PRAGMA|EXPLAIN|BEGIN\s*$|START|COMMIT|ROLLBACK|LOCK|UNLOCK"
    r"|ATTACH|INSTALL|ALTER\s+SESSION)\b"
)
_CREATE_TEMPORARY = re.compile(r"(?i)CREATE\s+(?:OR\s+REPLACE\s+|LOCAL\s+)?TEMP(?:ORARY)?\s+(?=TABLE\b)")
_CREATE_IF_MISSING = re.compile(r"(?i)CREATE\s+(?:\w+\s+){1,2}IF\s+NOT\s+EXISTS\b")
_UNKNOWN_TABLES = re.compile(r"(?i)(CALL|EXEC|EXECUTE|DO|BEGIN|DECLARE)\b")
_CALL = re.compile(r"(?i)CALL\s+([^\s(]+)")
_MODES: dict[str, WriteMode] = {  # the first pattern that matches the statement
    r"INSERT\b(?!\s+OR\s+REPLACE|.*\b(?:DO|KEY)\s+UPDATE\b)": "append",
    r"DROP\b|TRUNCATE\b|DELETE\b(?!.*\b(?:WHERE|JOIN|USING|LIMIT)\b)": "replace",
    r"DELETE\b": "delete",
}


@contextmanager
def guard_script(connection: str, db: Database, script: str, run: ScriptRun) -> Iterator[None]:
    """Run the script in this block. A resumed run skips it, or refuses if only a part was committed."""
    statements = [statement.text for statement in split_script(script, db.sql_rules)]
    modes: dict[str, WriteMode] = {}
    write_count = 0
    for statement in statements:
        if (tables := _find_written_tables(db, statement)) is not None:
            write_count += 1
            code = db.sql_rules.strip_comments_and_quotes(statement)
            matching = (mode for pattern, mode in _MODES.items() if re.match(f"(?si){pattern}", code))
            mode: WriteMode = next(matching, "update")
            modes |= {table: mode if modes.get(table, mode) == mode else "update" for table in tables}
    check_table_writes(connection, modes)
    effects = claim_effects("sql", [connection.lower()] if write_count else [])
    try:
        yield
    except BaseException:
        is_commit_lost = len(run.results) == len(statements) and not db.is_alive()
        calls = filter(None, map(_CALL.match, statements[: len(run.results) + 1]))
        procedures = (call[1].rpartition(".")[2].strip('`"') for call in calls)
        if not (run.committed_writes or is_commit_lost or any(_can_commit(db, name) for name in procedures)):
            release_effects(effects)
        raise
    record_table_writes(connection, db, modes, effects)


@contextmanager
def guard_procedure(connection: str, db: Database, procedure: str) -> Iterator[None]:
    """Call the procedure in this block. It may read and write any table of that database."""
    scope = get_current_scope()
    scope.record.tables_read.add(TableId.from_name(scope.context.url(connection), ANY_TABLE))
    effects = claim_effects("sql", [connection.lower()])
    try:
        yield
    except SubjobError:
        if not _can_commit(db, procedure):
            release_effects(effects)
        raise
    record_table_writes(connection, db, {ANY_TABLE: "update"}, effects)


def is_table_write(db: Database, statement: str | sa.Executable) -> bool:
    if not isinstance(statement, str | sa.TextClause):
        return not statement.is_select
    text = statement if isinstance(statement, str) else statement.text
    if text[:6].upper() == "SELECT":  # a step may run one for each row, so this must be fast
        return False
    parts = (part.text for part in split_script(text, db.sql_rules))
    return any(
        _find_written_tables(db, part) for part in parts if not re.match(db.sql_rules.begin_pattern, part)
    )


def _can_commit(db: Database, procedure: str) -> bool:
    """Return whether a failed call may have committed a part of its work."""
    try:
        return db.sql_rules.can_commit(procedure)
    except SubjobError:  # the connection is lost, or the job's transaction has failed and is rolled back
        return not (db.in_transaction and db.has_transactional_ddl)


def _find_written_tables(db: Database, statement: str) -> list[str] | None:
    """Return None if the statement can run again: it is idempotent, or changes only the session."""
    temporary_tables = get_current_scope().run.temporary_tables.setdefault(db.name.lower(), set())
    if match := _CREATE_TEMPORARY.match(statement):
        names = find_table_references(f"CREATE {statement[match.end() :]}", db.sql_rules).written
        temporary_tables.update(name.lower() for name in names)
        return None
    if _CREATE_IF_MISSING.match(statement):
        return None
    if _UNKNOWN_TABLES.match(statement) and not _NO_WRITE.match(statement):
        return [ANY_TABLE]
    if names := find_table_references(statement, db.sql_rules).written:
        return [name for name in names if name.lower() not in temporary_tables] or None
    return None if _NO_WRITE.match(statement) else []

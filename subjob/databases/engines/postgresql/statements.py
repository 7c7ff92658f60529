"""PostgreSQL's rules for the SQL that users write."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, override

import psycopg

from subjob.databases.engines.postgresql.pooling import RawCursor
from subjob.databases.session import Session
from subjob.databases.sql_rules import (
    NativeSqlRules,
    ProcedureResult,
    RowDicts,
    build_argument_count_error,
    build_unknown_procedure_error,
    fetch_dicts,
)

_ROUTINES = """SELECT proname, prokind = 'p', pronargs - pronargdefaults, proargmodes::text[],
        ARRAY(SELECT format_type(type, -1) FROM unnest(coalesce(proallargtypes, proargtypes::oid[])) AS type)
    FROM pg_proc WHERE pg_function_is_visible(oid) AND prokind IN ('p', 'f')
        AND pronamespace <> 'pg_catalog'::regnamespace"""

_COMMITTING_PROCEDURES = r"""SELECT 1 FROM pg_proc WHERE prokind = 'p' AND lower(proname) = lower(:name)
    AND prosrc ~* '\m(commit|call)\M'"""


class _RoutineSignature(NamedTuple):
    name: str
    is_procedure: bool
    required: int
    modes: list[str] | None  # None: all are IN
    types: list[str]

    @property
    def parameters(self) -> list[tuple[str, str]]:
        """The mode and the type of each."""
        return list(zip(self.modes or "i" * len(self.types), self.types, strict=True))

    @property
    def inputs(self) -> list[str]:
        return [kind for mode, kind in self.parameters if mode in "ibv"]


class PostgresqlSqlRules(NativeSqlRules):
    quoted = (
        r"""(?<!\w)[Ee]'(?:[^'\\]|\\.|'')*+'|'[^']*'|"[^"]*"|"""
        r"(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?-i:(?P=tag))"
    )
    # Comments can be nested. This follows three levels.
    comment = r"--[^\n]*|/\*(?:/\*(?:/\*.*?\*/|(?!\*/).)*+\*/|(?!\*/).)*+\*/"
    last_id_query = "SELECT lastval()"

    @override
    def needs_local_filters(self) -> bool:
        return False  # the session has the context's zone

    @override
    def call_procedure(self, procedure: str, arguments: Sequence[Any]) -> ProcedureResult:
        """A function's rows are its result set, and so are those of each refcursor that comes out."""
        routine = _find_routine(self.db, procedure, len(arguments))
        placeholders, used = [], 0
        for mode, kind in routine.parameters:
            if mode in "ibv" and used < len(arguments):
                used += 1
                placeholders.append(f"{'VARIADIC ' if mode == 'v' else ''}${used}::{kind}")
            elif mode == "o" and routine.is_procedure:
                placeholders.append(f"NULL::{kind}")
        verb = "CALL" if routine.is_procedure else "SELECT * FROM"
        statement = f"{verb} {self.db.quote(routine.name)}({', '.join(placeholders)})"
        # A cursor lives only in a transaction, and a procedure that commits can't run in one.
        needs_transaction = not routine.is_procedure or "refcursor" in routine.types
        with self.db.transaction() if needs_transaction else nullcontext():
            rows, cursors = _fetch_rows(self.db, statement, arguments)
            names = [self.db.quote(row[name]) for row in rows for name in cursors if row[name]]
            result_sets = [_fetch_rows(self.db, f"FETCH ALL FROM {name}")[0] for name in names]
        has_outputs = any(mode in "ob" for mode, _ in routine.parameters)
        out = {name: value for name, value in rows[0].items() if name not in cursors} if rows else {}
        return ProcedureResult(
            out if has_outputs and len(rows) == 1 else {},
            result_sets if routine.is_procedure or cursors else [rows],
        )

    @override
    def can_commit(self, procedure: str) -> bool:
        return bool(self.db.fetch_all(_COMMITTING_PROCEDURES, {"name": procedure}))


def _find_routine(db: Session, name: str, count: int) -> _RoutineSignature:
    routines = [_RoutineSignature._make(row) for row in db.execute(_ROUTINES)]
    overloads = [routine for routine in routines if routine.name == name] or [
        routine for routine in routines if routine.name == name.lower()
    ]
    if not overloads:
        raise build_unknown_procedure_error(db.name, name, (routine.name for routine in routines))
    candidates = [routine for routine in overloads if routine.required <= count <= len(routine.inputs)]
    if len(candidates) != 1:
        signatures = " or ".join(f"({', '.join(routine.inputs)})" for routine in overloads)
        advice = "leave its OUT parameters out"
        if candidates:
            advice = "to choose between them, use the step execute"
        raise build_argument_count_error(db.name, name, count, f"It takes {signatures}; {advice}.")
    return candidates[0]


def _fetch_rows(db: Session, statement: str, arguments: Sequence[Any] = ()) -> tuple[RowDicts, list[str]]:
    """Return the rows, and the names of the refcursor columns."""
    with db.translate_errors(), RawCursor(db.driver) as cursor:
        cursor.execute(statement.encode(), arguments)
        if not cursor.description:
            return [], []
        refcursor = psycopg.postgres.types["refcursor"].oid
        cursor_columns = [column.name for column in cursor.description if column.type_code == refcursor]
        return fetch_dicts(cursor), cursor_columns

"""MySQL's rules for the SQL that users write."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, override

from subjob.databases.engines.mysql import local_time
from subjob.databases.session import Session
from subjob.databases.sql_rules import (
    NativeSqlRules,
    ProcedureResult,
    RowDicts,
    build_argument_count_error,
    build_unknown_procedure_error,
    fetch_dicts,
)
from subjob.errors import UsageError
from subjob.schemas.physical import DATE_TYPES, PhysicalColumn

_COMMITS = (
    r"(?i)(?:/\*M?!\d*\s*)?(?:(?:CREATE|DROP)\b(?!\s+(?:OR\s+REPLACE\s+)?TEMPORARY\b)"
    r"|(?:ALTER|RENAME|TRUNCATE|GRANT|REVOKE|LOCK|UNLOCK|ANALYZE|OPTIMIZE|REPAIR|CHECK|FLUSH)\b)"
)
_CLOCK_CALL = (
    r"(?<![\w@$.])(?P<clock>(?P<date>CURRENT_DATE|CURDATE(?=\s*\())|(?P<time>CURRENT_TIME|CURTIME(?=\s*\())"
    r"|CURRENT_TIMESTAMP|LOCALTIME(?:STAMP)?|(?:NOW|SYSDATE)(?=\s*\())(?![\w$])"
    r"(?:\s*\(\s*(?P<digits>\d)?\s*\))?"
)
_EPOCH_CALL = r"(?<![\w@$.])(?P<function>UNIX_TIMESTAMP|FROM_UNIXTIME)\s*\((?!\s*\))"

# OUT values come back through user variables, which hold these types as text.
_CASTS = {"date": "DATE", "datetime": "DATETIME(6)", "timestamp": "DATETIME(6)", "time": "TIME(6)"}
_PROCEDURES = """SELECT routine_name FROM information_schema.routines
    WHERE routine_schema = DATABASE() AND routine_type = 'PROCEDURE'"""
_DEFINITIONS = """SELECT routine_definition FROM information_schema.routines
    WHERE routine_name = :name AND routine_type = 'PROCEDURE'
    ORDER BY routine_schema = DATABASE() DESC LIMIT 1"""
_COMMITS_IN_PROCEDURE = re.compile(
    r"(?i)\b(?:COMMIT|AUTOCOMMIT|START\s+TRANSACTION|CALL|EXECUTE)\b|" + _COMMITS.replace("(?i)", r"\b")
)
_PARAMETERS = """SELECT parameter_name, parameter_mode, data_type FROM information_schema.parameters
    WHERE specific_schema = DATABASE() AND specific_name = :name AND routine_type = 'PROCEDURE'
    ORDER BY ordinal_position"""


class MysqlSqlRules(NativeSqlRules):
    # The server runs what is inside /*! … */, so that is not a comment.
    quoted = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*`|/\*M?!.*?\*/"""
    comment = r"(?:#|--(?=\s|$))[^\n]*|/\*(?!M?!).*?\*/"
    last_id_query = "SELECT LAST_INSERT_ID()"
    implicit_commit_pattern = _COMMITS

    @override
    def begin_transaction(self, statement: str = "") -> None:
        self.db.execute("SET autocommit = 0")  # starts a new transaction after each statement that commits
        if statement:
            self.db.execute(statement)

    @override
    def end_transaction(self, command: str) -> None:
        super().end_transaction(command)
        self.db.execute("SET autocommit = 1")

    @override
    def adapt_parameter(self, value: Any) -> Any:
        return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value

    @override
    def build_missing_test(self, column: str, field: PhysicalColumn) -> str:
        if field.kind in DATE_TYPES:  # a zero date is read as NULL
            return f"({column} IS NULL OR {column} = 0)"
        return super().build_missing_test(column, field)

    @override
    def needs_local_filters(self) -> bool:
        return True  # the session has the server's zone, or UTC while it reads a TIMESTAMP

    @override
    def build_instant_comparison(
        self, column: str, field: PhysicalColumn, operator: str, instant: datetime
    ) -> str:
        if not _is_native_timestamp(field):
            return super().build_instant_comparison(column, field, operator, instant)
        # The first predicate can use an index, and holds in a session of any zone. The second is exact.
        margin = timedelta(days=-1 if operator[0] == ">" else 1)
        seconds = Decimal((instant - local_time.EPOCH) // timedelta(microseconds=1)).scaleb(-6)
        return (
            f"{column} {operator} {self.db.build_literal(instant + margin)} "
            f"AND {local_time.build_epoch_seconds(column, is_native=True)} {operator} {seconds:f}"
        )

    @override
    def build_local_time(self, column: str, field: PhysicalColumn) -> str:
        return local_time.build_local_time(column, _is_native_timestamp(field), self.db.zone)

    @override
    def get_quoted_name_pattern(self) -> str:
        [(sql_mode,)] = self.db.fetch_all("SELECT @@sql_mode")
        return r'''`[^`]+`|"[^"]+"''' if "ANSI_QUOTES" in sql_mode else "`[^`]+`"

    @override
    def localize_clock(self, sql: str, now: datetime) -> str:
        def build_literal(token: re.Match[str]) -> str:
            if token["date"]:
                return f"DATE '{now.date()}'"
            value = now if token["digits"] else now.replace(microsecond=0)
            return f"TIME '{value.time()}'" if token["time"] else f"TIMESTAMP '{value}'"

        return self.replace_matches(_CLOCK_CALL, build_literal, sql)

    @override
    def localize_epoch_calls(self, sql: str, find_field: Callable[[str], PhysicalColumn | None]) -> str:
        calls = list(self.iter_matches(_EPOCH_CALL, sql))
        for call in reversed(calls):  # inner calls first, which keeps the offsets of the others
            (argument, *date_format), rest = self._split_arguments(sql[call.end() :], call["function"])
            if call["function"].upper() == "FROM_UNIXTIME":
                value = f"({local_time.convert_from_epoch(f'({argument})', self.db.zone)})"
                value = f"DATE_FORMAT({value}, {date_format[0]})" if date_format else value
            elif field := find_field(argument.strip()):
                value = local_time.build_epoch_seconds(argument, _is_native_timestamp(field))
            else:
                value = local_time.convert_to_epoch(argument, self.db.zone)
            sql = sql[: call.start()] + value + rest
        return sql

    def _split_arguments(self, sql: str, function: str) -> tuple[list[str], str]:
        """Return the arguments with which `sql` starts, and the SQL after their closing parenthesis."""
        arguments, start, depth = [], 0, 0
        for token in self.iter_matches("[(),]", sql):
            if depth == 0 and token[0] in (",", ")"):
                arguments.append(sql[start : token.start()])
                start = token.end()
            depth += (token[0] == "(") - (token[0] == ")")
            if depth < 0:
                return arguments, sql[start:]
        raise UsageError(
            f"The condition can't be evaluated in the time zone {self.db.zone}: "
            f"an argument of {function} contains a condition.",
            "Move the expression into a view.",
            id="filter.time_zone_unsupported",
            connection=self.db.name,
        )

    @override
    def call_procedure(self, procedure: str, arguments: Sequence[Any]) -> ProcedureResult:
        known_names = self.db.execute(_PROCEDURES).scalars().all()
        if procedure.lower() not in (name.lower() for name in known_names):
            raise build_unknown_procedure_error(self.db.name, procedure, known_names)
        parameters = self.db.fetch_all(_PARAMETERS, {"name": procedure})
        inputs = [name for name, mode, _ in parameters if mode != "OUT"]
        if len(inputs) != len(arguments):
            remedy = f"It takes ({', '.join(inputs)}); leave its OUT parameters out."
            raise build_argument_count_error(self.db.name, procedure, len(arguments), remedy)
        input_values = dict(zip(inputs, map(self.adapt_parameter, arguments), strict=True))
        variables = [f"@etl_{position}" for position in range(len(parameters))]
        outputs = {
            name: f"CAST({variable} AS {_CASTS[kind]})" if kind in _CASTS else variable
            for variable, (name, mode, kind) in zip(variables, parameters, strict=True)
            if mode != "IN"
        }
        with self.db.transaction():
            for variable, (name, _, _) in zip(variables, parameters, strict=True):
                self.db.execute(f"SET {variable} = :value", {"value": input_values.get(name)})
            statement = f"CALL {self.db.quote(procedure)}({', '.join(variables)})"
            result_sets = _fetch_result_sets(self.db, statement)
            values = self.db.execute(f"SELECT {', '.join(outputs.values())}").one() if outputs else ()
        return ProcedureResult(dict(zip(outputs, values, strict=True)), result_sets)

    @override
    def can_commit(self, procedure: str) -> bool:
        """A user who may only call the procedure gets no definition."""
        definitions = self.db.execute(_DEFINITIONS, {"name": procedure}).scalars().all()
        return any(not text or _COMMITS_IN_PROCEDURE.search(text) for text in definitions)


def _is_native_timestamp(field: PhysicalColumn) -> bool:
    return field.native.startswith("timestamp")


def _fetch_result_sets(db: Session, statement: str) -> list[RowDicts]:
    result_sets = []
    with db.translate_errors(), db.driver.cursor() as cursor:
        cursor.execute(statement)
        while cursor.description:  # the last result is the CALL's own, and has no columns
            result_sets.append(fetch_dicts(cursor))
            cursor.nextset()
    return result_sets

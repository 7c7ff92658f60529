"""SQL scripts: split into statements as each engine's own client would, and run in a transaction."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from subjob.databases.base import Database
from subjob.databases.sql_rules import SqlRules
from subjob.databases.statements import bind_parameters
from subjob.errors import SubjobError, UsageError

MAX_PREVIEW_ROWS = 20
_COUNTED_VERBS = ("INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "WITH")
_HAS_BODY = re.compile(r"(?i)CREATE\b[^(;]*?\b(?:PROCEDURE|FUNCTION|TRIGGER|EVENT)\b|BEGIN\s+NOT\s+ATOMIC")
_BLOCK_WORD = r"(?<![.@\w])(?:END\s+(?:IF|LOOP|WHILE|REPEAT|FOR|CASE)\b|\w+)"
_TRANSACTION_END = r"(?:COMMIT|END|ROLLBACK|ABORT)(?:\s+(?:WORK|TRANSACTION))?"
_DELIMITER = re.compile(r"(?i)DELIMITER[ \t]+(\S+)")


@dataclass(frozen=True)
class Statement:
    text: str
    line: int


@dataclass(frozen=True)
class StatementResult:
    line: int
    verb: str  # never the statement, which may hold a password or personal data
    row_count: int | None  # changed or returned, where the engine says
    is_write: bool
    columns: tuple[str, ...] = ()
    first_rows: tuple[tuple[Any, ...], ...] = field(default=(), repr=False)


def split_script(script: str, rules: SqlRules) -> Iterator[Statement]:
    """Yield the statements, without the comments around them. It follows MySQL's DELIMITER lines."""
    separator = re.compile(rf"(?s)(?:\s|{rules.comment})*")
    delimiter, offset, line = ";", 0, 1
    while (start := _skip_pattern(separator, script, offset)) < len(script):
        line += script.count("\n", offset, start)
        if delimiter_match := _DELIMITER.match(script, start):
            delimiter, offset = delimiter_match[1], delimiter_match.end()
            continue
        end, offset = _find_statement_end(script, start, delimiter, rules)
        if end > start:
            yield Statement(script[start:end].rstrip(), line)
        line += script.count("\n", start, offset)


def _skip_pattern(pattern: re.Pattern[str], script: str, offset: int) -> int:
    return match.end() if (match := pattern.match(script, offset)) else offset


def _find_statement_end(script: str, start: int, delimiter: str, rules: SqlRules) -> tuple[int, int]:
    """Return the offsets of the statement's end, and of the text after its delimiter."""
    has_body = delimiter == ";" and _HAS_BODY.match(script, start)
    pattern = rf"(?P<end>{re.escape(delimiter)})|[()]" + (f"|{_BLOCK_WORD}" if has_body else "")
    blocks: list[str] = []  # the parentheses, BEGINs and CASEs that are open
    previous = ""
    for token in rules.iter_tokens(pattern, script, start):
        if token["end"] and (not blocks or delimiter != ";"):
            return token.start(), token.end()
        word = " ".join(token[0][:20].upper().split())
        _update_open_blocks(blocks, word, previous)
        previous = word
    return len(script), len(script)


def _update_open_blocks(blocks: list[str], word: str, previous: str) -> None:
    inner = blocks[-1] if blocks else ""
    is_block_start = word == "BEGIN" and inner != "(" and previous not in ("SET", "SELECT", "OF")
    if word in ("(", "CASE") or is_block_start:
        blocks.append(word)
    elif (
        (word == ")" and inner == "(")
        or (word in ("END", "END CASE") and inner == "CASE")
        or (word == "END" and inner == "BEGIN" and previous in (";", "BEGIN", "ATOMIC"))
    ):
        blocks.pop()


class ScriptRun:
    """Runs statements in one transaction, which the script's BEGIN, COMMIT or ROLLBACK may divide."""

    def __init__(
        self, db: Database, values: Mapping[str, Any] | None = None, transaction: bool = True
    ) -> None:
        self._db, self._rules, self._values = db, db.sql_rules, values
        self._uses_transaction, self._is_open = transaction and not db.in_transaction, False
        self.results: list[StatementResult] = []
        self._committed_count = 0  # how many of the results can no longer be rolled back

    @property
    def committed_writes(self) -> list[StatementResult]:
        return [result for result in self.results[: self._committed_count] if result.is_write]

    def run(self, script: str, name: str = "The script") -> list[StatementResult]:
        location, line = name, None
        try:
            for statement in split_script(script, self._rules):
                location, line = f"{name}, line {statement.line}", statement.line
                self._run_statement(statement)
            location, line = f"{name}, at its commit", None
            self._end_transaction("COMMIT")
        except SubjobError as error:
            raise self._locate_error(error, location, line) from None
        finally:
            self._db.invalidate_default_schema()
            with suppress(SubjobError):  # a server rolls back a lost connection's work itself
                self._end_transaction("ROLLBACK")
        return self.results

    def _run_statement(self, statement: Statement) -> None:
        text = statement.text
        is_implicit_commit = self._rules.is_implicit_commit(text)
        is_begin = re.match(self._rules.begin_pattern, text)
        is_end = re.fullmatch(rf"(?si){_TRANSACTION_END}(?:\s|{self._rules.comment})*+", text)
        if self._db.in_transaction and (is_implicit_commit or is_begin or is_end):
            raise UsageError(
                "The statement would end the job's open transaction.",
                "Run it outside `with db.transaction()`.",
                id="sql.ends_transaction",
                connection=self._db.name,
            )
        if is_begin:
            self._end_transaction("COMMIT")
            self._begin_transaction(text)
        elif is_end:
            self._end_transaction("ROLLBACK" if text.upper().startswith(("ROLLBACK", "ABORT")) else "COMMIT")
        else:
            # Inside a transaction, PRAGMA foreign_keys does nothing and doesn't say so.
            if self._uses_transaction and not self._is_open and not text.upper().startswith("PRAGMA"):
                self._begin_transaction()
            if is_implicit_commit:
                self._commit_around_ddl()
                self._committed_count = len(self.results)  # even if the statement then fails
            self.results.append(self._execute(statement))
            if is_implicit_commit:
                self._commit_around_ddl()
            if is_implicit_commit or not (self._is_open or self._db.in_transaction):
                self._committed_count = len(self.results)

    def _commit_around_ddl(self) -> None:
        if self._is_open:
            self._rules.commit_around_ddl()

    def _execute(self, statement: Statement) -> StatementResult:
        if self._values is None:
            result = self._db.execute(statement.text)
        else:
            result = self._db.execute(*bind_parameters(self._db, statement.text, self._values))
        verb = match[0].upper() if (match := re.search("[A-Za-z]+", statement.text)) else ""
        is_write = verb not in ("SELECT", "SHOW", "SET", "USE", "PRAGMA", "EXPLAIN")
        # DuckDB answers every statement with a row that holds its count.
        if not result.returns_rows or (is_write and list(result.keys()) in (["Count"], ["Success"])):
            is_counted = verb in _COUNTED_VERBS and result.rowcount >= 0
            return StatementResult(statement.line, verb, result.rowcount if is_counted else None, is_write)
        with self._db.translate_errors():
            columns, first_rows = tuple(result.keys()), tuple(map(tuple, islice(result, MAX_PREVIEW_ROWS)))
            row_count = len(first_rows) + sum(1 for _ in result)
        return StatementResult(statement.line, verb, row_count, is_write, columns, first_rows)

    def _begin_transaction(self, statement: str = "") -> None:
        self._rules.begin_transaction(statement)
        self._is_open = True

    def _end_transaction(self, command: str) -> None:
        if not self._is_open:
            return
        self._rules.end_transaction(command)
        self._is_open = False
        if command == "ROLLBACK":
            del self.results[self._committed_count :]
        self._committed_count = len(self.results)

    def _locate_error(self, error: SubjobError, location: str, line: int | None) -> SubjobError:
        state, remedy = "Nothing was committed.", error.remedy
        if self.committed_writes:
            state = f"The statements up to line {self.committed_writes[-1].line} stay committed."
        if error.id == "database.not_allowed_in_transaction":
            remedy = "Set transaction to false."
        fields: dict[str, Any] = error.fields | {"line": line}
        return type(error)(f"{location}: {error.cause}", f"{state} {remedy}".rstrip(), id=error.id, **fields)

"""Row-by-row DML, for logic that must see each row's result before the next row."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import sqlalchemy as sa

from subjob.databases import Database
from subjob.errors import InputError
from subjob.writing.loads import WriteCounts
from subjob.writing.transaction import OutputTransaction

type Values = Mapping[str, Any]  # by column name
type Condition = tuple[Any, ...]  # a column, an SQL operator such as "=" or "BETWEEN", and its operands
type Where = Values | Sequence[Condition]


class StatementWriter:
    """Runs one statement for each call, with the values as they are. Reads see the earlier writes.

    Args:
        transaction: The writes join it. `select` needs none.
        commit_interval: Commit `transaction` once this many rows are written. With 0, the caller commits.
    """

    def __init__(
        self, db: Database, table: str, transaction: OutputTransaction | None = None, commit_interval: int = 0
    ) -> None:
        self.db, self.counts = db, WriteCounts()
        self._table = _escape_colons(db.quote_table(table))
        self._quote = cache(lambda name: _escape_colons(db.quote(name)))
        self._parse = cache(sa.text)
        self._transaction, self._commit_interval = transaction, commit_interval
        self._uncommitted_count = self._depth = 0

    def select(self, columns: Sequence[str], where: Where, order_by_sql: str = "") -> sa.CursorResult[Any]:
        condition, operands = self._build_condition(where)
        order = f" ORDER BY {_escape_colons(order_by_sql)}" if order_by_sql else ""
        selected = ", ".join(map(self._quote, columns)) or "1"
        return self._execute(f"SELECT {selected} FROM {self._table} WHERE {condition}{order}", operands)

    def insert(self, *rows: Values) -> None:
        """Several rows are sent as one batch, so they must have the same columns."""
        names = list(rows[0])
        markers = ", ".join(f":v{index}" for index in range(len(names)))
        sql = f"INSERT INTO {self._table} ({', '.join(map(self._quote, names))}) VALUES ({markers})"
        with self._write_rows(len(rows)):
            self._execute(sql, *([row[name] for name in names] for row in rows))
            self.counts.inserted += len(rows)

    def update(self, where: Where, values: Values) -> None:
        condition, operands = self._build_condition(where)
        changes = ", ".join(
            f"{self._quote(name)} = :v{index}" for index, name in enumerate(values, len(operands))
        )
        sql = f"UPDATE {self._table} SET {changes} WHERE {condition}"
        with self._write_rows():
            self.counts.updated += self._execute(sql, [*operands, *values.values()]).rowcount

    def delete(self, where: Where) -> None:
        condition, operands = self._build_condition(where)
        sql = f"DELETE FROM {self._table} WHERE {condition}"
        with self._write_rows():
            self.counts.deleted += self._execute(sql, operands).rowcount

    def upsert(self, where: Where, values: Values, new_row: Values, *, insert_first: bool = False) -> None:
        """Set `values` in the matching rows, or insert `new_row` if none matches.

        With `insert_first`, the update runs only if the insert fails, so the table needs a unique key.
        """
        with self._write_rows(0):
            if insert_first and self.db.has_savepoints:
                try:
                    with self.savepoint():
                        self.insert(new_row)
                    return
                except InputError:
                    if not self.has_match(where):  # it was not a duplicate key
                        raise
            elif not self.has_match(where):
                self.insert(new_row)
                return
            if values:
                self.update(where, values)

    def has_match(self, where: Where) -> bool:
        return self.select((), where).first() is not None

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """An error undoes only this block's writes and counts, if the engine has savepoints."""
        earlier_counts = replace(self.counts)
        with self._write_rows(0):
            try:
                with self.db.transaction():
                    yield
            except BaseException:
                self.counts = earlier_counts
                raise

    @contextmanager
    def _write_rows(self, row_count: int = 1) -> Iterator[None]:
        """Join the transaction. Only the outermost block commits, so that no savepoint is open."""
        assert self._transaction
        self._transaction.begin(self.db)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        self._uncommitted_count += row_count
        if not self._depth and 0 < self._commit_interval <= self._uncommitted_count:
            self._transaction.commit()
            self._uncommitted_count = 0

    def _build_condition(self, where: Where) -> tuple[str, list[Any]]:
        conditions = [(name, "=", where[name]) for name in where] if isinstance(where, Mapping) else where
        tests, operands = [], list[Any]()
        for name, operator, *values in conditions:
            markers = " AND ".join(f":v{index}" for index, _ in enumerate(values, len(operands)))
            tests.append(f"{self._quote(name)} {operator} {markers}")
            operands += values
        return " AND ".join(tests) or "1 = 1", operands

    def _execute(self, sql: str, *rows: Sequence[Any]) -> sa.CursorResult[Any]:
        rules, names = self.db.sql_rules, [f"v{index}" for index in range(len(rows[0]))]
        parameters = [dict(zip(names, map(rules.adapt_parameter, row), strict=True)) for row in rows]
        types = {  # a batch has one type for each parameter: that of its last value that isn't null
            name: parameter_type
            for name in names
            for value in islice((row[name] for row in reversed(parameters) if row[name] is not None), 1)
            if (parameter_type := rules.get_parameter_type(value))
        }
        statement = self._parse(sql)
        if types:
            statement = statement.bindparams(*(sa.bindparam(name, type_=types[name]) for name in types))
        return self.db.execute(statement, parameters if len(rows) > 1 else parameters[0])


def _escape_colons(sql: str) -> str:
    return sql.replace(":", r"\:")

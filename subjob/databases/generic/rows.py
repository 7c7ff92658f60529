"""Writing rows through any driver, and finding them again in their table.

Rows are compared by 64-bit hashes, so that a large load needs 16 bytes of memory for each row.
"""

import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, chain, compress
from operator import eq
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from subjob.databases.access import RowRecorder, TableAccess
from subjob.databases.generic import reader
from subjob.databases.generic.ddl import GenericDdl
from subjob.databases.generic.values import (
    check_supported_type,
    normalize_values,
    to_comparable_values,
    to_driver_values,
)
from subjob.databases.session import fetch_in_batches
from subjob.schemas.physical import PhysicalColumn, PhysicalType
from subjob.schemas.text import ValueConversionError, raise_if_any
from subjob.streams.spool import Spool

Hashes = np.ndarray[Any, np.dtype[np.int64]]

_MAX_LOOKUP_ROWS = 10_000  # for more rows than this, one scan of the table is faster than looking up keys
_KEYS_PER_STATEMENT = 500  # Oracle allows 1,000 items after IN, and SQL Server 2,100 parameters
_ROWS_PER_INSERT = 16_384


class RowHashes(NamedTuple):
    """For each row, the hash of its key and the hash of all its values."""

    keys: Hashes
    rows: Hashes

    def find_outdated_keys(self, stored: RowHashes) -> Hashes:
        """Return the key of each stored row that has one of these keys, and other values."""
        return stored.keys[np.isin(stored.keys, self.keys) & ~np.isin(stored.rows, self.rows)]


class TableRows:
    """Some columns of one table, and how their values are sent, fetched and compared."""

    def __init__(
        self, db: TableAccess, table: str, fields: Sequence[PhysicalColumn], key: Sequence[str] = ()
    ) -> None:
        assert isinstance(db.ddl, GenericDdl)
        for field in fields:
            check_supported_type(field)
        self.db, self._ddl, self.name, self.fields = db, db.ddl, table, list(fields)
        names = [field.name for field in fields]
        self.key = [names.index(name) for name in key] if set(key) <= set(names) else []
        self.columns = [self._build_column(field, position) for position, field in enumerate(fields)]
        self.table = db.build_core_table(table, *self.columns, implicit_returning=False)

    def _build_column(self, field: PhysicalColumn, position: int) -> sa.Column[Any]:
        # SQL Server accepts a given number for an identity column only if SQLAlchemy knows that it is one.
        is_identity = field is next((candidate for candidate in self.fields if candidate.serial), None)
        is_plain_name = field.name.isascii() and field.name.isidentifier()
        return sa.Column(
            field.name,
            sa.BigInteger() if is_identity else self._ddl.get_bind_type(field),
            key=field.name if is_plain_name else f"etl_column_{position}",  # names the parameter
            autoincrement=is_identity,
            primary_key=is_identity,
            quote=self.db.core_quoting,
        )

    def normalize_batch(self, columns: Sequence[pa.Array]) -> pa.RecordBatch:
        arrays = list(map(normalize_values, self.fields, columns, strict=True))
        return pa.RecordBatch.from_arrays(arrays, [field.name for field in self.fields])

    def to_driver_rows(self, batch: pa.RecordBatch, positions: Sequence[int]) -> list[tuple[Any, ...]]:
        columns = []
        for position in positions:
            field = self.fields[position]
            items = to_driver_values(field, batch.column(position), self._ddl.has_time_zones)
            if field.kind is PhysicalType.BINARY:
                binary = getattr(self.db.connection.dialect.loaded_dbapi, "Binary", bytes)
                items = [None if item is None else binary(item) for item in items]
            columns.append(items)
        return list(zip(*columns, strict=True))

    def insert(self, batch: pa.RecordBatch) -> None:
        keys = [column.key for column in self.columns]
        for start in range(0, len(batch), _ROWS_PER_INSERT):
            rows = self.to_driver_rows(batch.slice(start, _ROWS_PER_INSERT), range(len(keys)))
            self.send(self.table.insert(), [dict(zip(keys, row, strict=True)) for row in rows])

    def update(
        self, batch: pa.RecordBatch, positions: Sequence[int], where: sa.ColumnElement[bool] | None = None
    ) -> int:
        """Set these columns in the rows with the batch's keys. The count is reliable only for one row."""
        columns = [self.columns[position] for position in (*positions, *self.key)]
        pairs = [(column, sa.bindparam(f"etl_{n}", type_=column.type)) for n, column in enumerate(columns)]
        update = self.table.update().values(dict(pairs[: len(positions)]))
        update = update.where(*(column == parameter for column, parameter in pairs[len(positions) :]))
        names = [parameter.key for _, parameter in pairs]
        rows = self.to_driver_rows(batch, [*positions, *self.key])
        parameters = [dict(zip(names, row, strict=True)) for row in rows]
        return self.send(update if where is None else update.where(where), parameters).rowcount

    def send(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        try:
            return self.db.execute(statement, parameters)
        except (ValueError, TypeError, ArithmeticError, sa.exc.StatementError) as error:
            cause = getattr(error, "orig", error)  # its message may hold the value
            raise ValueConversionError(f"the driver can't send a value ({type(cause).__name__})") from None

    def iter_key_conditions(self, batch: pa.RecordBatch) -> Iterator[sa.ColumnElement[bool]]:
        """Yield conditions that together select the table's rows with the keys of this batch."""
        columns = [self.columns[position] for position in self.key]
        step = _KEYS_PER_STATEMENT if len(columns) == 1 else max(1, _KEYS_PER_STATEMENT // 2 // len(columns))
        for keys in batched(self.to_driver_rows(batch, self.key), step, strict=False):
            bound_keys = [list(map(_bind_value, columns, key, strict=True)) for key in keys]
            if len(columns) == 1:
                yield columns[0].in_([parameter for (parameter,) in bound_keys])
            else:
                yield sa.or_(*(sa.and_(*map(eq, columns, key, strict=True)) for key in bound_keys))

    def read_stored(self, where: sa.ColumnElement[bool] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the table's rows, normalized."""
        casts = (self.db.cast_sql(field, self.db.quote(field.name)) for field in self.fields)
        query: sa.Select[*tuple[Any, ...]] = sa.select(*map(sa.literal_column, casts)).select_from(self.table)
        with self.db.stream_result(query if where is None else query.where(where)) as result:
            for rows in fetch_in_batches(result):
                yield self.normalize_batch(reader.to_text_columns(self.fields, rows))

    def read_candidates(
        self, spool: Spool, where: sa.ColumnElement[bool] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield rows that meet `where`, including all that have a key of the spool's rows."""
        if not self.key or spool.row_count > _MAX_LOOKUP_ROWS:
            return self.read_stored(where)
        conditions = (keys for batch in spool for keys in self.iter_key_conditions(batch))
        conditions = (keys if where is None else keys & where for keys in conditions)
        return chain.from_iterable(map(self.read_stored, conditions))

    def hash_rows(
        self, batches: Iterable[pa.RecordBatch], compared: Sequence[str] | None = None
    ) -> RowHashes:
        """A row's hash covers the key and the `compared` columns; by default, all columns."""
        is_hashed = [
            compared is None or position in self.key or field.name in compared
            for position, field in enumerate(self.fields)
        ]
        keys, rows = [_hash_columns([])], [_hash_columns([])]
        for batch in batches:
            columns = list(map(to_comparable_values, self.fields, batch.columns, strict=True))
            keys.append(_hash_columns([columns[position] for position in self.key] or columns))
            rows.append(_hash_columns(list(compress(columns, is_hashed))))
        return RowHashes(np.concatenate(keys), np.concatenate(rows))

    def find_first_difference(self, spool: Spool, skip_missing: bool = False) -> ValueConversionError | None:
        """Return an error for the first spooled row that the table lacks, with the differing columns."""
        expected, actual = self.hash_rows(spool), self.hash_rows(self.read_candidates(spool))
        expected_counts = _count_occurrences(expected.rows, expected.rows)
        is_missing = expected_counts > _count_occurrences(expected.rows, actual.rows)
        if skip_missing:
            is_missing &= np.isin(expected.keys, actual.keys)
        if not is_missing.any():
            return None
        row_index = int(is_missing.argmax())
        row = spool.get_row(row_index)
        differing = dict(enumerate(map(to_comparable_values, self.fields, row.columns, strict=True)))
        for batch in self.read_stored(next(self.iter_key_conditions(row)) if self.key else None):
            for position, [value] in list(differing.items()):
                if value in to_comparable_values(self.fields[position], batch.column(position)):
                    del differing[position]
        names = ", ".join(self.fields[position].name for position in differing)
        error = ValueConversionError("the stored value differs from the one that was sent", row_index, names)
        error.values = row.to_pylist()[0]
        return error


def _bind_value(column: sa.Column[Any], value: Any) -> sa.BindParameter[Any]:
    parameter: sa.BindParameter[Any] = sa.bindparam(None, value)
    parameter.type = column.type  # or SQLAlchemy would choose one by the value
    return parameter


def _hash_columns(columns: Sequence[Sequence[Any]]) -> Hashes:
    """In marshal's version 2, equal values of one type always give the same bytes."""
    return np.array([hash(marshal.dumps(row, 2)) for row in zip(*columns, strict=True)], np.int64)


def _count_occurrences(hashes: Hashes, population: Hashes) -> Hashes:
    ordered = np.sort(population)
    return np.asarray(ordered.searchsorted(hashes, "right") - ordered.searchsorted(hashes, "left"), np.int64)


def encode_inserts(
    db: TableAccess, table: str, fields: Sequence[PhysicalColumn], columns: list[pa.Array]
) -> Callable[[], None]:
    rows = TableRows(db, table, fields)
    check_storable(db, fields, columns)
    batch = rows.normalize_batch(columns)
    return lambda: rows.insert(batch)


def check_storable(db: TableAccess, fields: Sequence[PhysicalColumn], columns: Sequence[pa.Array]) -> None:
    for field, values in zip(fields, columns, strict=True):
        if unstorable := db.unstorable(values):
            raise_if_any(unstorable[0], f"the value {unstorable[1]}", field.name)


@contextmanager
def verify_written_rows(db: TableAccess, table: str, key: Sequence[str]) -> Iterator[RowRecorder]:
    """At the end of the block, check that the table holds each row that was recorded."""
    written: dict[tuple[PhysicalColumn, ...], tuple[TableRows, Spool]] = {}

    def record_rows(fields: Sequence[PhysicalColumn], columns: Sequence[pa.Array]) -> None:
        if tuple(fields) not in written:
            written[tuple(fields)] = TableRows(db, table, fields, key), Spool()
        rows, spool = written[tuple(fields)]
        spool.add(rows.normalize_batch(columns))

    yield record_rows
    for rows, spool in written.values():
        if error := rows.find_first_difference(spool):
            raise error

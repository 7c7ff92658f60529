"""Compares two tables value by value, in any order of rows and in bounded memory.

If both servers can compute checksums, the slices of the table with equal ones are the same. The other
rows of each side are read, hashed and summed into buckets by key. If a bucket's sums differ, both sides are
read again, and the rows of those buckets go to a temporary file, where the differences are counted.
"""

import marshal
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from typing import Any

from subjob.databases import Database
from subjob.databases.operations.checksums import get_checksum_encoding
from subjob.databases.value_errors import format_key
from subjob.schemas.names import match_names
from subjob.schemas.physical import PhysicalTable, PhysicalType
from subjob.sources.tables import TableSource
from subjob.tables.normalization import ComparedColumn, Normalizer, build_normalizers
from subjob.tables.slices import add_filter

MAX_FINDINGS = 10
_SLICE_COUNT = 1_021  # a prime, so that keys which rise in steps use them all
_BUCKET_MASK = (1 << 16) - 1
_DIGEST_BYTES = 8  # bytes for each value of a suspect row

Row = tuple[Any, ...]


@dataclass
class TableComparison:
    table: str
    source_row_count: int = 0
    missing_count: int = 0  # rows that only the source has
    extra_count: int = 0  # rows that only the target has
    changed_count: int = 0
    columns: Counter[str] = field(default_factory=Counter)  # those that differ, and in how many rows
    findings: list[str] = field(default_factory=list)  # the first few differences; none if the tables agree


@dataclass(frozen=True)
class _Side:
    db: Database
    table: PhysicalTable
    where: str
    normalizers: Sequence[Normalizer | None]

    def read_batches(self) -> Iterator[list[Row]]:
        for rows in self.db.track_stream(self.db.copy_operations.iter_raw_rows(self.table, self.where)):
            columns = zip(self.normalizers, zip(*rows, strict=True), strict=True)
            normalized = [
                [None if value is None else normalize(value) for value in values] if normalize else values
                for normalize, values in columns
            ]
            yield list(zip(*normalized, strict=True))

    def build_slice_sql(self, index: int | None) -> str:
        """Return SQL for a row's slice, by the integer column at `index`. With None, there is one slice."""
        if index is None:
            return "0"
        return f"COALESCE(MOD({self.db.quote(self.table.names[index])}, {_SLICE_COUNT}), 0)"

    def select_slices(self, index: int | None, numbers: list[int]) -> _Side:
        predicate = f"{self.build_slice_sql(index)} IN ({', '.join(map(str, numbers))})"
        return replace(self, where=add_filter(predicate, self.where))


def compare_table(
    source: TableSource, target: Database, name: str, on_rows: Callable[[int], None] = lambda rows: None
) -> TableComparison:
    """Compare with the target's table `name`, without the columns that only it has.

    The caller holds both snapshots.
    """
    result = TableComparison(source.table.name)
    if not target.has_table(name):
        result.source_row_count = result.missing_count = source.count_rows()
        result.findings.append("the target has no such table")
        return result
    stored = target.describe_table(name)
    columns = match_names(source.table.names, stored.names)
    shared = {column: match for column, match in columns.items() if match in stored.names}
    result.findings += (f"the target has no column {column}" for column in columns if column not in shared)
    if not shared:
        return result
    source_table = source.table.select_columns(shared)
    target_table = target.copy_operations.profile_columns(stored.select_columns(shared.values()))
    zero_date_columns = target.copy_operations.find_zero_date_columns(target_table)
    normalizers = [
        build_normalizers(
            ComparedColumn(source.db, source_table, source_table[column]),
            ComparedColumn(target, target_table, target_table[match]),
            target_has_zero_dates=match in zero_date_columns,
        )
        for column, match in shared.items()
    ]
    source_side = _Side(source.db, source_table, source.where, [pair[0] for pair in normalizers])
    sides = [source_side, _Side(target, target_table, "", [pair[1] for pair in normalizers])]
    source_names = {match: column for column, match in shared.items()}
    key = source_table.key or [source_names[column] for column in target_table.key]
    if not zero_date_columns:  # a checksum counts a zero date as NULL
        result.source_row_count, sides = _skip_equal_slices(sides, key)
    on_rows(2 * result.source_row_count)
    if sides:
        _compare_rows(result, sides, key, on_rows)
    return result


def _skip_equal_slices(sides: list[_Side], key: Sequence[str]) -> tuple[int, list[_Side]]:
    """Return the number of rows with equal checksums, and the sides with only the other rows, if any.

    Unequal checksums prove nothing, because equal values may be written in different ways.
    """
    encodings = [list(map(get_checksum_encoding, side.table.fields)) for side in sides]
    if encodings[0] != encodings[1] or not all(side.db.copy_operations.has_checksums for side in sides):
        return 0, sides
    source, target = (side.table for side in sides)
    indexes = (source.names.index(name) for name in key if source[name].kind is PhysicalType.INTEGER)
    index = next((index for index in indexes if target.fields[index].kind is PhysicalType.INTEGER), None)
    side_checksums = []
    for side in sides:
        checksums = side.db.copy_operations.compute_checksums(
            side.table, side.where, side.build_slice_sql(index)
        )
        if checksums is None:
            return 0, sides
        side_checksums.append(checksums)
    equal = dict(side_checksums[0].items() & side_checksums[1].items())
    unequal = sorted((side_checksums[0].keys() | side_checksums[1].keys()) - equal.keys())
    remaining = [side.select_slices(index, unequal) for side in sides] if unequal else []
    return sum(checksum.row_count for checksum in equal.values()), remaining


def _compare_rows(
    result: TableComparison, sides: list[_Side], key: Sequence[str], on_rows: Callable[[int], None]
) -> None:
    names = sides[0].table.names
    get_key = itemgetter(*(names.index(name) for name in key or names))
    sums = [0] * (_BUCKET_MASK + 1)
    for side, sign in zip(sides, (1, -1), strict=True):
        for rows in side.read_batches():
            for row in rows:
                sums[_hash(get_key(row)) & _BUCKET_MASK] += sign * _hash(row)
            if side is sides[0]:
                result.source_row_count += len(rows)
            on_rows(len(rows))
    if not any(sums):
        return
    with closing(sqlite3.connect("")) as suspects:  # a temporary file, deleted when it is closed
        suspects.execute("CREATE TABLE suspects (id BLOB, side INTEGER, label TEXT, digests BLOB)")
        for number, side in enumerate(sides):
            for rows in side.read_batches():
                records = (
                    (_compute_digest(values, 16), number, _format_key(key, values), _compute_row_digests(row))
                    for row in rows
                    if sums[_hash(values := get_key(row)) & _BUCKET_MASK]
                )
                suspects.executemany("INSERT INTO suspects VALUES (?, ?, ?, ?)", records)
        _record_differences(result, suspects.execute("SELECT * FROM suspects ORDER BY id"), names, bool(key))


def _hash(value: Any) -> int:
    """64 bits of SipHash. In marshal's version 2, equal values of one type always give the same bytes."""
    return hash(marshal.dumps(value, 2))


def _compute_digest(value: Any, size: int) -> bytes:
    return blake2b(repr(value).encode(), digest_size=size).digest()


def _compute_row_digests(row: Row) -> bytes:
    return b"".join([_compute_digest(value, _DIGEST_BYTES) for value in row])


def _format_key(key: Sequence[str], values: Any) -> str:
    return format_key(key, values if len(key) > 1 else [values]) if key else ""


def _record_differences(
    result: TableComparison, suspects: sqlite3.Cursor, names: list[str], has_key: bool
) -> None:
    column_sums = dict.fromkeys(names, 0)
    for _, same_key in groupby(suspects, itemgetter(0)):
        balance: Counter[bytes] = Counter()
        for _, side, label, digests in same_key:  # noqa: B007 (they all have the same label)
            balance[digests] += -1 if side else 1
        _record_key_difference(result, label, +balance, -balance, names)
        for digests, surplus in balance.items():
            for name, digest in zip(names, _split_digests(digests), strict=True):
                column_sums[name] += surplus * int.from_bytes(digest)
    if not has_key:  # rows can't be paired, and their values may be personal
        missing_count, extra_count = result.missing_count, result.extra_count
        finding = f"{missing_count:,} rows are only in the source, and {extra_count:,} only in the target"
        if missing_count == extra_count and (columns := [name for name in names if column_sums[name]]):
            finding += f"; they differ in {', '.join(columns)}"
        result.findings.append(finding)


def _split_digests(digests: bytes) -> list[bytes]:
    return [digests[start : start + _DIGEST_BYTES] for start in range(0, len(digests), _DIGEST_BYTES)]


def _record_key_difference(
    result: TableComparison,
    label: str,
    source_only: Counter[bytes],
    target_only: Counter[bytes],
    names: list[str],
) -> None:
    """Count the rows of one key that only the source has, and only the target."""
    changed = min(source_only.total(), target_only.total())
    result.changed_count += changed
    result.missing_count += source_only.total() - changed
    result.extra_count += target_only.total() - changed
    if changed:
        digests = (_split_digests(next(iter(rows))) for rows in (source_only, target_only))
        pairs = zip(names, *digests, strict=True)
        columns = [name for name, left, right in pairs if left != right]
        result.columns.update(columns)
        finding = f"differs in {', '.join(columns)}"
    else:
        finding = "is only in the source" if source_only else "is only in the target"
    if label and (source_only or target_only) and len(result.findings) < MAX_FINDINGS:
        result.findings.append(f"key {label} {finding}")

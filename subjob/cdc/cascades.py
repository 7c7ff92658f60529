"""Finds the rows that MySQL's foreign keys changed without firing a trigger.

The target still has the old rows, so it shows which ones were children of a deleted or changed parent.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched

import pyarrow as pa

from subjob.cdc.feed import ChangeBatch, ChangeSet
from subjob.databases import Database
from subjob.databases.operations.triggers import DELETE, OPERATION, REKEY, is_cascading
from subjob.schemas.physical import ForeignKey, PhysicalColumn, PhysicalTable, PhysicalType
from subjob.writing import Plan

TextKey = tuple[str | bytes, ...]

BY_CASCADE = "a parent's change may have cascaded into it"
MAX_KEYS = 100_000  # of one table, held in memory; with more, the table is reloaded
_KEYS_PER_CONDITION = 900  # SQLite nests a condition at most 1,000 deep
_COLLATION_FREE_KINDS = (PhysicalType.INTEGER, PhysicalType.BINARY)  # every engine compares these alike
_PORTABLE_KEY_KINDS = (*_COLLATION_FREE_KINDS, PhysicalType.TEXT, PhysicalType.DATE, PhysicalType.TIMESTAMP)


def find_cascaded_keys(
    batch: ChangeBatch, target: Database, plans: Mapping[str, Plan]
) -> dict[str, set[TextKey]]:
    """Return the keys to read again in each table. If they can't be found, mark the table for a reload."""
    cascaded: dict[str, set[TextKey]] = defaultdict(set)
    links = [key for keys in batch.fired_cascades.values() for key in keys]
    _reload_unfollowed(batch, links)
    parents = {key.parent for key in links if not batch.tables[key.table].reload}
    pending = deque((name, _read_removed_keys(batch, batch.tables[name])) for name in sorted(parents))
    while pending:
        parent, keys = pending.popleft()
        for link in (key for key in links if key.parent == parent):
            child = batch.tables[link.table]
            if child.reload:
                continue
            children = _iter_child_keys(target, batch.tables[parent].table, link, plans[link.table], keys)
            new_keys = _collect_keys(children) - cascaded[link.table]
            cascaded[link.table] |= new_keys
            if max(len(keys), len(cascaded[link.table])) > MAX_KEYS:
                child.reload = BY_CASCADE
            elif new_keys:
                pending.append((link.table, new_keys))
    _reload_unfollowed(batch, links)
    return cascaded


def _reload_unfollowed(batch: ChangeBatch, links: list[ForeignKey]) -> None:
    while unfollowed := [
        key for key in links if not batch.tables[key.table].reload and not _can_follow(batch, key)
    ]:
        for key in unfollowed:
            batch.tables[key.table].reload = BY_CASCADE


def _can_follow(batch: ChangeBatch, link: ForeignKey) -> bool:
    if link.parent in batch.errors or link.table in batch.errors:
        return False
    parent, child = batch.tables[link.parent], batch.tables[link.table]
    is_in_key = not set(link.columns).isdisjoint(child.table.key)
    may_rekey = is_in_key and is_cascading(link.on_update) and parent.counts.rekeys
    return (
        child.subscription.is_delivered
        and not child.subscription.rule.where  # the target lacks the children that the filter leaves out
        and set(link.columns) <= set(child.table.names)
        and not (parent.reload or may_rekey)
        and set(link.parent_columns) == set(parent.table.key)
        and all(child.table[name].kind in _COLLATION_FREE_KINDS for name in link.columns)
        and all(child.table[name].kind in _PORTABLE_KEY_KINDS for name in child.table.key)
    )


def _read_removed_keys(batch: ChangeBatch, changes: ChangeSet) -> set[TextKey]:
    # In a table that a cascade reaches, it may have deleted a row that was just moved to another parent.
    if changes.name not in batch.fired_cascades:
        changes = changes.restrict(f"{OPERATION} IN ({DELETE}, {REKEY})")
    return _collect_keys(iter_keys(changes.db.read_rows(changes.change_table, changes.change_predicate)))


def _iter_child_keys(
    target: Database, parent: PhysicalTable, link: ForeignKey, child: Plan, keys: set[TextKey]
) -> Iterator[TextKey]:
    columns = dict(zip(link.parent_columns, link.columns, strict=True))
    referring = child.table.select_columns(child.columns[columns[name]] for name in parent.key)
    stored_keys = child.table.select_columns(child.key)
    for condition in build_key_conditions(target, referring, keys):
        yield from iter_keys(target.read_rows(stored_keys, condition))


def _collect_keys(keys: Iterable[TextKey]) -> set[TextKey]:
    """Return all the keys, or MAX_KEYS + 1 of them if there are more."""
    collected = set()
    for key in keys:
        collected.add(key)
        if len(collected) > MAX_KEYS:
            break
    return collected


def iter_keys(batches: Iterable[pa.RecordBatch]) -> Iterator[TextKey]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def build_key_conditions(db: Database, columns: PhysicalTable, keys: Iterable[TextKey]) -> Iterator[str]:
    """Yield SQL conditions that together select the rows whose `columns` equal one of `keys`."""

    def build_literal(field: PhysicalColumn, value: str | bytes) -> str:
        return db.build_literal(int(value) if field.kind is PhysicalType.INTEGER else value)

    names = list(map(db.quote, columns.names))
    literals = (list(map(build_literal, columns.fields, key, strict=True)) for key in keys)
    for chunk in batched(literals, _KEYS_PER_CONDITION, strict=False):
        if len(names) == 1:
            yield f"{names[0]} IN ({', '.join(value for [value] in chunk)})"
        else:
            yield " OR ".join(" AND ".join(map("{} = {}".format, names, key, strict=True)) for key in chunk)

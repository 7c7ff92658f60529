"""The target's table etl_cdc_syncs, which shows when the source or the target was restored from a backup.

A sync that writes a table takes a random id, and stores it on both sides in three steps:
the target gets it beside the previous id, the source gets it, and the target forgets the previous id.
So after a crash at any step the target knows the source's id, and after a restore of either side it doesn't.
"""

import secrets
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from subjob.cdc.feed import ChangeSet
from subjob.databases import Database
from subjob.databases.operations.table_copy import CDC_PREFIX
from subjob.schemas.logical import Column, Schema, Type
from subjob.schemas.names import TableName

SYNCS = f"{CDC_PREFIX}syncs"
_NAME_LENGTH = 200
_SCHEMA = Schema(
    [
        Column("table_name", length=_NAME_LENGTH, key=True),
        Column("sync_id", Type.BIGINT, nullable=False),
        Column("previous_id", Type.BIGINT, nullable=False),
    ]
)


class _RowLocation(NamedTuple):
    sync_table: str  # each schema has its own, so that a backup of the schema includes it
    row: str


class SyncIds:
    def __init__(self, target: Database, tables: dict[str, str]) -> None:
        """`tables` has the target's name for each table of the source."""
        self.target = target
        self._locations = {name: _locate_row(table) for name, table in tables.items()}
        self._stored = {
            _RowLocation(sync_table, row.table_name): (int(row.sync_id), int(row.previous_id))
            for sync_table in {location.sync_table for location in self._locations.values()}
            if target.has_table(sync_table)
            for row in target.execute(sa.select(target.table(sync_table, _SCHEMA))).all()
        }

    def matches(self, changes: ChangeSet) -> bool:
        return changes.subscription.state.sync_id in self._stored.get(self._locations[changes.name], (0, 0))

    def renew(self, written: Iterable[ChangeSet]) -> None:
        """Call it after the rows are committed, and before the changes are acknowledged."""
        ids = {}
        for changes in written:
            changes.state = replace(changes.state, sync_id=secrets.randbits(63))
            ids[self._locations[changes.name]] = changes.state.sync_id, changes.subscription.state.sync_id
        for sync_table in {location.sync_table for location in ids}:
            self.target.create_table(sync_table, _SCHEMA)
            self.target.sync_operations.exclude_from_publications(sync_table)
        self._store(ids)

    def confirm(self, acknowledged: Iterable[ChangeSet]) -> None:
        self._store({self._locations[changes.name]: (changes.state.sync_id,) * 2 for changes in acknowledged})

    def _store(self, ids: dict[_RowLocation, tuple[int, int]]) -> None:
        ids = {location: pair for location, pair in ids.items() if pair != self._stored.get(location, (0, 0))}
        if not ids:
            return
        with self.target.transaction():
            for location, (current, previous) in ids.items():
                table = self.target.table(location.sync_table, _SCHEMA)
                update = table.update().where(table.c.table_name == location.row)
                insert = table.insert().values(table_name=location.row)
                statement = update if location in self._stored else insert
                self.target.execute(statement.values(sync_id=current, previous_id=previous))
        self._stored |= ids


def _locate_row(table: str) -> _RowLocation:
    schema, name = TableName.parse(table)
    return _RowLocation(str(TableName(schema, SYNCS)), name[:_NAME_LENGTH])

"""Any dialect as a target of change data capture. Its foreign keys can't be deferred or switched off."""

from collections.abc import Sequence
from typing import override

from subjob.databases.generic import collations
from subjob.databases.generic.table_copy import GenericCopyOperations
from subjob.databases.operations.sync_target import SyncOperations
from subjob.databases.operations.triggers import is_cascading
from subjob.errors import UsageError
from subjob.schemas.physical import ForeignKey


class GenericSyncOperations(SyncOperations):
    @override
    def find_inexact_collation(self, table: str, column: str) -> str:
        field = self.db.describe_table(table)[column]
        texts = collations.compute_collation_keys(self.db, table, field, ["e", "E", "é"])
        return "a collation that ignores case or accents" if len(set(texts)) < len(texts) else ""

    @override
    def defer_foreign_keys(self, tables: Sequence[str]) -> None:
        for key in self._list_cascades(tables):
            if key.table in tables:
                raise UsageError(
                    f"The foreign key {key.name} of {key.table} in {self.db.name} cascades, "
                    "so a sync could delete rows that the source still has.",
                    "Drop that key in the target. The source already enforces it.",
                    id="cdc.target_cascade",
                    connection=self.db.name,
                    table=key.table,
                )

    @override
    def list_cascade_targets(self, table: str) -> list[str]:
        return [key.table for key in self._list_cascades([table])]

    def _list_cascades(self, parents: Sequence[str]) -> list[ForeignKey]:
        keys = GenericCopyOperations(self.db).list_related_foreign_keys(parents) if parents else []
        return [key for key in keys if key.parent in parents and is_cascading(key.on_delete)]

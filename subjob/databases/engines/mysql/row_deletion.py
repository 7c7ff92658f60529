"""Deletes all rows for a user who can't see every foreign key that references them.

With `foreign_key_checks` off, a hidden child row could lose its parent. With it on, ON DELETE CASCADE would
delete hidden rows. So a table with a possible hidden cascade must keep its key values, unless it is forced.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import batched

from subjob.databases.engines.mysql.rows import to_literals
from subjob.databases.engines.mysql.session_settings import MysqlSession
from subjob.databases.generic.mysql_foreign_keys import (
    KeyColumns,
    build_visibility_grant,
    has_only_visible_cascades,
    is_unreferenced,
    list_unique_keys,
    roll_back_afterwards,
)
from subjob.databases.operations.table_copy import NewRows, build_hidden_key_error
from subjob.databases.value_errors import format_key
from subjob.errors import AbortError
from subjob.schemas.physical import PhysicalTable
from subjob.schemas.text import to_text

_KEYS_PER_STATEMENT = 1000


def delete_all_rows(db: MysqlSession, tables: Mapping[str, NewRows], forced_tables: Collection[str]) -> None:
    """Delete all rows. A hidden foreign key's ON DELETE action runs only for `forced_tables`."""
    structures = list(map(db.describe_structure, tables))
    errors, names = [], []
    with db.override_settings(foreign_key_checks=0):
        for table, new_rows in zip(structures, tables.values(), strict=True):
            names.append(table.name)
            if not db.has_rows(table.name):
                continue
            if not (keys := list_unique_keys(table)) or is_unreferenced(db, table, keys[-1]):
                db.execute(f"DELETE FROM {db.quote_table(table.name)}")
                continue
            is_forced = table.name in forced_tables
            # Then any hidden key restricts, so the server's checks protect its rows.
            can_delete = is_forced or has_only_visible_cascades(
                db, table.name, db.copy_operations.list_foreign_keys()
            )
            for key in () if is_forced else keys[1:]:
                with roll_back_afterwards(db):
                    _delete_reloaded_rows(db, table, key, new_rows)
                    if can_delete:
                        _delete_unrestricted_rows(db, names)
                    errors += _list_removal_errors(db, table, key)
            _delete_reloaded_rows(db, table, keys[0], new_rows)
            errors += () if can_delete else _list_removal_errors(db, table, keys[0])
    for foreign_key in db.copy_operations.list_related_foreign_keys(names):
        if foreign_key.table not in names:
            db.copy_operations.check_orphans(foreign_key, before_emptying=True)
    if errors:
        raise errors[-1]
    _delete_unrestricted_rows(db, names)
    with db.override_settings(foreign_key_checks=1):
        for name in names:
            db.execute(f"DELETE FROM {db.quote_table(name)}")  # fails if a hidden key restricts it


def _delete_unrestricted_rows(db: MysqlSession, tables: Sequence[str]) -> None:
    with db.override_settings(foreign_key_checks=1):
        # A row that another of these rows references can be deleted only in a later pass.
        while sum(db.execute(f"DELETE IGNORE FROM {db.quote_table(name)}").rowcount for name in tables):
            pass


def _delete_reloaded_rows(db: MysqlSession, table: PhysicalTable, key: KeyColumns, new_rows: NewRows) -> None:
    """Delete the rows whose value of `key` is among `new_rows`."""
    head = f"DELETE FROM {db.quote_table(table.name)} WHERE ({db.quote_all(key)}) IN (".encode()
    with db.apply_write_settings(table.fields), db.run_statement(), db.driver.cursor() as cursor:
        for batch in (batch for batch in new_rows() if set(key) <= set(batch.schema.names)):
            columns = (to_literals(table[name], to_text(batch[name])).to_pylist() for name in key)
            rows = [b"(" + b",".join(row) + b")" for row in zip(*columns, strict=True)]
            for chunk in batched(rows, _KEYS_PER_STATEMENT, strict=False):
                cursor.execute(head + b",".join(chunk) + b")")


def _list_removal_errors(db: MysqlSession, table: PhysicalTable, key: KeyColumns) -> list[AbortError]:
    """Return an error if a row remains after `_delete_reloaded_rows`."""
    row = db.fetch_first(db.quote_all(key), db.quote_table(table.name), db.build_not_null(key))
    if row is None:
        return []
    # The values of a secondary key, such as an email address, may be personal data.
    value = f"the key {format_key(key, row)}" if key == table.key else f"a value of {', '.join(key)}"
    return [build_hidden_key_error(db, table.name, value, build_visibility_grant(db))]

"""The foreign keys that a MySQL user can see, and probes for hidden ones. The native engine uses it too."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby

from subjob.databases.access import TableAccess
from subjob.databases.session import Session
from subjob.errors import SubjobError, TransientError
from subjob.schemas.physical import ForeignKey, PhysicalTable

KeyColumns = tuple[str, ...]

_ALL_FOREIGN_KEYS = """
    SELECT table_schema, table_name, constraint_name,
        referenced_table_schema, referenced_table_name, column_name, referenced_column_name, ordinal_position
    FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL"""
_DELETE_RULES = (
    "SELECT constraint_schema, table_name, constraint_name, delete_rule "
    "FROM information_schema.referential_constraints"
)


def list_foreign_keys(db: Session) -> list[ForeignKey]:
    """Return the keys without their actions."""
    keys = []
    key_columns = sorted(db.fetch_all(_ALL_FOREIGN_KEYS), key=lambda row: (*row[:3], row[-1]))
    for (schema, table, name, *parent_parts), rows in groupby(key_columns, lambda row: row[:5]):
        columns, parent_columns = zip(*(row[5:7] for row in rows), strict=True)
        child, parent = db.format_table_name(schema, table), db.format_table_name(*parent_parts)
        keys.append(ForeignKey(name, child, columns, parent, parent_columns))
    return keys


def _read_delete_rules(db: Session) -> dict[tuple[str, str], str]:
    """By table and key name. MariaDB hides a rule from a user who can only read its table."""
    rules = db.fetch_all(_DELETE_RULES)
    return {(db.format_table_name(schema, table), name): rule for schema, table, name, rule in rules}


def list_foreign_keys_with_delete_rules(db: Session) -> list[ForeignKey]:
    """A hidden rule counts as CASCADE, so that callers protect the child table."""
    rules, keys = _read_delete_rules(db), list_foreign_keys(db)
    return [replace(key, on_delete=rules.get((key.table, key.name), "CASCADE")) for key in keys]


def get_account(db: TableAccess) -> str:
    """The connection's account, as SQL for GRANT."""
    return "@".join(map(db.build_literal, db.execute("SELECT CURRENT_USER()").scalar_one().rsplit("@", 1)))


def build_visibility_grant(db: TableAccess) -> str:
    return f"GRANT REFERENCES ON *.* TO {get_account(db)}"


def has_global_visibility(db: TableAccess) -> bool:
    """Whether the account has SELECT or REFERENCES on all databases, other than through a role."""
    query = (
        "SELECT 1 FROM information_schema.user_privileges "
        "WHERE grantee = :account AND privilege_type IN ('SELECT', 'REFERENCES')"
    )
    return bool(db.fetch_all(query, {"account": get_account(db)}))


def list_unique_keys(table: PhysicalTable) -> list[KeyColumns]:
    """In the order in which the server checks them."""
    keys = [table.key, *(index.columns for index in table.indexes if index.unique)]
    return [key for key in keys if key]


@contextmanager
def override_variables(db: Session, **values: str | int) -> Iterator[None]:
    """Set session variables inside the block only, so that users' own statements are not affected."""
    previous_values = db.execute(f"SELECT {', '.join(f'@@{name}' for name in values)}").one()
    assignments = f"SET SESSION {', '.join(f'{name} = :{name}' for name in values)}"
    db.execute(assignments, values)
    try:
        yield
    finally:
        with suppress(SubjobError):  # the connection is lost
            db.execute(assignments, dict(zip(values, previous_values, strict=True)))


@contextmanager
def roll_back_afterwards(db: TableAccess) -> Iterator[None]:
    db.execute("SAVEPOINT etl_probe")
    try:
        yield
    except BaseException:
        with suppress(SubjobError):  # a deadlock has rolled back the transaction and its savepoints
            db.execute("ROLLBACK TO SAVEPOINT etl_probe")
        raise
    db.execute("ROLLBACK TO SAVEPOINT etl_probe")


def is_unreferenced(db: TableAccess, table: PhysicalTable, last_key: KeyColumns) -> bool:
    """Whether the server shows that no foreign key references the table. False if it can't be determined.

    REPLACE deletes a conflicting row and inserts the new one. For a conflict in the last unique key, the
    server updates the row instead, but only if the table has no referencing key and no DELETE trigger.
    The session's handler counters show which of the two it did. `foreign_key_checks` must be off.
    """
    if table.triggers:  # a rollback doesn't undo what they write to a non-transactional table
        return False
    if "system versioning" in table.unsupported:  # a delete is counted as an update
        return False
    name = db.quote_table(table.name)
    stored_columns = [field.name for field in table.fields if not field.generated]
    # Two different rows, so that a conflict in an earlier key doesn't remove the one in `last_key`.
    values = (f"{'b' if column in last_key else 'a'}.{db.quote(column)}" for column in stored_columns)
    rows = f"SELECT {db.quote_all(stored_columns)} FROM {name} WHERE {db.build_not_null(last_key)} ORDER BY"
    descending = ", ".join(f"{db.quote(column)} DESC" for column in last_key)
    replace_sql = (
        f"REPLACE INTO {name} ({db.quote_all(stored_columns)}) SELECT {', '.join(values)} "
        f"FROM ({rows} {db.quote_all(last_key)} LIMIT 1) AS a, ({rows} {descending} LIMIT 1) AS b"
    )
    row_count, initial_counts = db.count_rows(table.name), _read_counters(db, "Handler")
    with db.apply_write_settings(table.fields), roll_back_afterwards(db):
        try:
            db.execute(replace_sql)
        except TransientError:
            raise
        except SubjobError:  # a constraint or a trigger rejects the row
            return False
        counts = _read_counters(db, "Handler") - initial_counts
        replaced_count = row_count + 1 - db.count_rows(table.name)
        return counts["Handler_update"] > 0 and counts["Handler_delete"] < replaced_count


def has_only_visible_cascades(db: TableAccess, table: str, visible_keys: Sequence[ForeignKey]) -> bool:
    """Whether a DELETE can cascade only through `visible_keys`. False if it can't be determined.

    Before a DELETE, MariaDB opens each table that it may cascade into, directly or not, and the tables of
    its triggers. The session's counters show how many that is. MySQL doesn't open them.
    """
    if not getattr(db.dialect, "is_mariadb", False):
        return False
    # A hidden rule must not count as a cascade here: if it restricts, it would offset a hidden cascade.
    rules = _read_delete_rules(db)
    keys = [key for key in visible_keys if rules.get((key.table, key.name)) in ("CASCADE", "SET NULL")]
    children: set[str] = set()
    parents = {db.format_table_name(*db.parse_table_name(table))}
    while parents := {key.table for key in keys if key.parent in parents} - children:
        children |= parents
    statement = f"DELETE FROM {db.quote_table(table)} WHERE false"
    db.execute(statement)  # the first execution may also open the statistics tables
    initial_counts = _read_counters(db, "Table_open_cache")
    db.execute(statement)
    counts = _read_counters(db, "Table_open_cache") - initial_counts
    return counts["Table_open_cache_hits"] + counts["Table_open_cache_misses"] == 1 + len(children)


def _read_counters(db: TableAccess, prefix: str) -> Counter[str]:
    rows = db.fetch_all(f"SHOW SESSION STATUS LIKE {db.build_literal(f'{prefix}%')}")
    return Counter({name: int(count) for name, count in rows})

"""Finds missing MySQL privileges. PREPARE checks them, roles included, and executes nothing."""

import pymysql

from subjob.databases.access import TableAccess
from subjob.databases.engines.mysql.driver import errors
from subjob.databases.generic.mysql_foreign_keys import get_account, has_global_visibility


def list_missing_grants(db: TableAccess, required: dict[str, tuple[str, ...]], staging: bool) -> list[str]:
    user, database = get_account(db), db.execute("SELECT DATABASE()").scalar_one()
    grants = []
    if staging and _is_denied(db, "CREATE TEMPORARY TABLE etl_probe (n int)"):
        grants.append(f"GRANT CREATE TEMPORARY TABLES ON {db.quote(database)}.* TO {user}")
    for table, privileges in required.items():
        if missing := _list_missing_privileges(db, table, privileges):
            qualified_name = ".".join(map(db.quote, db.parse_table_name(table)))
            grants.append(f"GRANT {', '.join(missing)} ON {qualified_name} TO {user}")
    return grants


def can_see_all_tables(db: TableAccess) -> bool:
    """Whether the catalogue shows the user all tables of the server: it has global SELECT or REFERENCES."""
    return has_global_visibility(db) or not _is_denied(db, "SELECT 1 FROM etl_probe.etl_probe")


def _list_missing_privileges(db: TableAccess, table: str, privileges: tuple[str, ...]) -> list[str]:
    exists = db.has_table(table)  # or is hidden from this user
    name, column = db.quote_table(table), db.quote(db.describe_table(table).names[0] if exists else "n")
    probes = {
        "CREATE": f"CREATE TABLE {name} (n int)",
        "SELECT": f"SELECT 1 FROM {name}",
        "INSERT": f"INSERT INTO {name} ({column}) VALUES (NULL)",
        "UPDATE": f"UPDATE {name} SET {column} = NULL",
        "DELETE": f"DELETE FROM {name}",
    }
    if "INSERT" in privileges and not exists:
        privileges = ("CREATE", *privileges)
    return [privilege for privilege in privileges if _is_denied(db, probes[privilege])]


def _is_denied(db: TableAccess, statement: str) -> bool:
    with db.translate_errors(), db.driver.cursor() as cursor:
        try:
            cursor.execute(f"PREPARE etl_probe FROM {db.build_literal(statement)}")
            cursor.execute("DEALLOCATE PREPARE etl_probe")
        except pymysql.MySQLError as error:
            if errors.get_error_code(error) == errors.LOCK_TIMEOUT:
                raise
            return errors.get_error_code(error) in errors.ACCESS_DENIED
    return False

"""Writing to a PostgreSQL database whose tables are all in a publication."""

import pyarrow as pa

from subjob.databases import connect
from subjob.errors import ServiceError
from subjob.schemas import Column, Schema
from tests.support.errors import raises_error

NAMES = Schema([Column("name")])
ROWS = pa.table({"name": ["a"]}).to_batches()


def test_rows_can_be_deleted_from_tables_with_no_key(new_database):
    database = new_database("postgresql")
    database.run_sql("CREATE PUBLICATION everything FOR ALL TABLES", "CREATE TABLE earlier (name text)")
    with connect(database.url, "warehouse", writable=True) as db:
        db.create_table("created", NAMES)
        with db.create_table_atomically("filled", NAMES) as name:
            db.insert(name, ROWS)
        with raises_error(ServiceError, "table.replica_identity_missing"):
            db.replace("earlier", ROWS)
        db.allow_deletes("earlier")
        assert [db.replace(table, ROWS) for table in ("created", "filled", "earlier")] == [1, 1, 1]

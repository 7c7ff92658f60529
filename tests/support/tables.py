"""The table flows' work through the library alone, for tests."""

from contextlib import contextmanager

from subjob.databases import connect
from subjob.tables.copying import TableCopy, list_missing_tables, resolve_copy_names
from subjob.tables.dump import create_dump
from subjob.tables.dump_source import open_dump
from subjob.tables.selection import open_snapshot
from subjob.tables.verify import compare_table
from subjob.writing import Load, Writer


@contextmanager
def open_source_snapshot(database, **selection):
    with connect(database.url, "source") as db, open_snapshot(db, **selection) as tables:
        yield tables


def write_tables(tables, target, if_exists="fail", force=False, target_schema=None):
    """What the steps of copy-tables and load-tables do, with no run. Return the unsupported features."""
    with connect(target.url, "target", writable=True) as db:
        names = resolve_copy_names(tables, db, target_schema)
        loads = [Load(source, names[name], if_exists) for name, source in tables.sources.items()]
        plan = TableCopy(
            Writer(db, force=force),
            loads,
            list_missing_tables(db, names.values(), [*names.values()] * (if_exists == "fail")),
        )
        for group in plan.groups:
            with plan.writer.write_in_transaction(group):
                pass
        return [*tables.unsupported, *plan.unsupported, *plan.finish()]


def copy(source, target, if_exists="fail", force=False, target_schema=None, **selection):
    with open_source_snapshot(source, **selection) as tables:
        return write_tables(tables, target, if_exists, force, target_schema)


def dump(source, directory, file_format="csv", overwrite=False):
    with (
        open_source_snapshot(source) as tables,
        create_dump(tables, directory, file_format, overwrite) as writer,
    ):
        for table in tables.sources:
            writer.write(table, lambda rows: None)


def load(directory, target, if_exists="fail", patterns=None):
    return write_tables(open_dump(directory, patterns), target, if_exists)


def compare_databases(source, target, target_schema=None, **selection):
    with open_source_snapshot(source, **selection) as tables, connect(target.url, "target") as db:
        names = resolve_copy_names(tables, db, target_schema)
        with db.snapshot(filter(db.has_table, names.values())):
            return [compare_table(tables.sources[table], db, name) for table, name in names.items()]


def find_differences(source, target, **selection):
    return [
        f"{comparison.table}: {finding}"
        for comparison in compare_databases(source, target, **selection)
        for finding in comparison.findings
    ]


def read_structure(database, table):
    with connect(database.url, "test") as db:
        return db.describe_structure(table)


def execute_ansi_sql(database, *statements):
    """Statements with "names" in the standard's quotes, on any engine."""
    mode = ["SET sql_mode = 'ANSI_QUOTES,NO_AUTO_VALUE_ON_ZERO'"] if database.engine == "mysql" else []
    return database.run_sql(*mode, *statements)

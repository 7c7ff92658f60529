from datetime import date

import pytest

from subjob import abort, current_context, job, rows, step
from subjob.databases.sql_rules import SqlRules
from subjob.databases.table_names import find_table_references
from subjob.flows.cdc_setup import cdc_setup
from subjob.flows.cdc_sync import cdc_sync
from subjob.flows.copy_tables import copy_tables
from subjob.flows.daily_load import daily_load
from subjob.flows.dump_tables import dump_tables
from subjob.flows.export_query import export_query
from subjob.flows.load_file import load_file
from subjob.flows.load_tables import load_tables
from subjob.flows.run_sql import run_sql
from subjob.flows.verify_tables import verify_tables
from tests.support.daily_load import create_daily_load_shop
from tests.support.runs import list_runs

pytestmark = pytest.mark.in_memory


@pytest.fixture
def read_lineage(set_keys, new_database, tmp_path):
    """What each step of a job's latest run read and wrote. The connection `a` has a table `t`."""
    a = new_database("sqlite")
    a.run_sql(
        "PRAGMA journal_mode = WAL", "CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (1)"
    )
    set_keys({"connection.a": a.url} | {f"connection.{name}": new_database("sqlite").url for name in "bcd"})

    def read_lineage(job):
        return {
            step_details["step"]: tuple(
                sorted(name.removeprefix(f"{tmp_path}/") for name in step_details[use])
                for use in ("read", "wrote")
            )
            for step_details in list_runs(job)[0]["steps"]
            if step_details["read"] or step_details["wrote"]
        }

    return read_lineage


def test_the_built_in_flows(read_lineage, tmp_path):
    export_query("a", tmp_path / "t.csv", query="SELECT * FROM t")
    assert read_lineage("export-query") == {"export-rows": (["a: t"], ["t.csv"])}
    load_file(tmp_path / "t.csv", "b", "loaded")
    assert read_lineage("load-file") == {"plan-loads": (["t.csv"], []), "load-rows": ([], ["b: loaded"])}
    copy_tables("a", "b")
    assert read_lineage("copy-tables") == {"write-group": (["a: t"], ["b: t"])}
    verify_tables("a", "b")
    assert read_lineage("verify-tables") == {"verify-table": (["a: t", "b: t"], [])}
    run_sql("b", "INSERT INTO loaded SELECT id + 1 FROM t")
    assert read_lineage("run-sql") == {"run-script": (["b: t"], ["b: loaded"])}
    dump_tables("a", tmp_path / "dump")
    assert read_lineage("dump-tables") == {
        "dump-table": (["a: t"], []),
        None: ([], ["dump/manifest.json", "dump/t.csv"]),
    }
    load_tables(directory=tmp_path / "dump", target="c")
    assert read_lineage("load-tables")["write-group"] == (["dump/t.csv"], ["c: t"])
    cdc_setup(source="a", subscriber="s", tables=["t"])
    cdc_sync(source="a", target="d", subscriber="s")
    assert read_lineage("cdc-sync") == {"sync-subscriber": (["a: t"], ["d: t"])}

    assert [(use["flow"], use["use"], use["code"]) for use in list_runs(table="b:T")] == [
        ("copy-tables", "writes", 0),
        ("run-sql", "reads", 0),
        ("verify-tables", "reads", 0),
    ]
    assert [use["flow"] for use in list_runs(table="loaded")] == ["load-file", "run-sql"]
    assert list_runs(table="load") == []


def test_the_daily_chain(read_lineage, set_keys, new_database, tmp_path):
    with create_daily_load_shop(tmp_path, new_database("sqlite"), new_database("sqlite")) as chain:
        set_keys(chain.keys)
        daily_load(date(2027, 1, 5))
    steps = read_lineage("daily-load")
    assert steps["load-orders"] == (["orders_20270105.csv"], ["warehouse: orders"])
    assert steps["read-sales"] == (["pos: transactions"], [])
    assert steps["read-members"] == (["members.csv"], [])
    assert [name for name, (_, wrote) in steps.items() if "warehouse: customer_360" in wrote] == ["publish"]
    assert steps["build-datamart"] == (
        ["warehouse: customer_360", "warehouse: orders"],
        ["warehouse: daily_sales_by_tier"],
    )


def test_a_path_argument_is_written_if_its_step_creates_the_file(read_lineage, tmp_path):
    @step
    def copy_text(source, target):
        target.write_text(source.read_text())

    (tmp_path / "in.txt").write_text("a")
    job(name="copy")(lambda: copy_text(tmp_path / "in.txt", tmp_path / "out.txt"))()
    assert read_lineage("copy") == {"copy-text": (["in.txt"], ["out.txt"])}


def test_rows_and_a_write_that_is_rolled_back(read_lineage, tmp_path):
    @step
    def move():
        with rows.to_table("b", "u", "id integer") as table, rows.to_file(tmp_path / "u.csv") as file:
            for row in rows.from_table("a", "t"):
                table.write(id=row.id)
                file.write(id=row.id)

    @step
    def lock_and_abort():
        list(rows.from_query("b", "SELECT id FROM u"))
        current_context().writer("c", "never")
        abort("No.")

    @job
    def custom_job():
        move()
        lock_and_abort()

    custom_job(return_state=True)
    assert read_lineage("custom-job") == {
        "move": (["a: t"], ["b: u", "u.csv"]),
        "lock-and-abort": (["b: u"], []),
    }


@pytest.mark.parametrize(
    ("sql", "read", "written"),
    [
        ('SELECT a, b FROM s.t x, "My T" AS y LEFT JOIN u USING (id), v ORDER BY a, b', "s.t|My T|u|v", ""),
        ("SELECT extract(year FROM d), 'FROM no' FROM t WHERE a IS DISTINCT FROM b -- FROM no", "t", ""),
        ("WITH c (n) AS (SELECT 1 FROM t), d AS (SELECT 2) SELECT * FROM c, d, f(1, x)", "t", ""),
        ("SELECT * FROM (SELECT a, b FROM t) x JOIN (u JOIN v ON 1) ON 1 FOR UPDATE", "t|u|v", ""),
        ("INSERT INTO t (a, b) SELECT a, b FROM u ON CONFLICT (a) DO UPDATE SET b = 1, c = 2", "u", "t"),
        ("update t set a = 1, b = 2 from u; delete from v using w; truncate table x, y", "u|w", "t|v|x|y"),
        ("CREATE TABLE IF NOT EXISTS t (a int, b int); DROP TABLE IF EXISTS u, v", "", "t|u|v"),
        ("MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN UPDATE SET a = 1", "u", "t"),
        ("REVOKE ALL ON t FROM someone; )) FROM", "", ""),
    ],
)
def test_the_tables_in_sql(sql, read, written):
    assert ["|".join(names) for names in find_table_references(sql, SqlRules)] == [read, written]

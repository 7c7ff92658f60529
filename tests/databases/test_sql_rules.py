from datetime import date, datetime
from decimal import Decimal

import pytest

from subjob.databases import connect
from subjob.databases.scripts import ScriptRun
from subjob.databases.sql_rules import ProcedureResult
from subjob.errors import UsageError
from tests.support.errors import raises_error

PROCEDURES = {
    "mysql": """CREATE PROCEDURE `50%`(IN name text, OUT day date, INOUT total decimal(9, 2)) BEGIN
        SET day = '2026-03-04', total = total * 2;
        SELECT name AS n; SELECT 1 AS m FROM dual WHERE false; END""",
    "postgresql": """CREATE PROCEDURE "50%"(name text, OUT day date, INOUT total numeric,
        OUT a refcursor, OUT b refcursor) LANGUAGE plpgsql AS $$
        BEGIN day := '2026-03-04'; total := total * 2;
        OPEN a FOR SELECT name AS n; OPEN b FOR SELECT 1 AS m WHERE false; END $$""",
}


@pytest.mark.parametrize("engine", PROCEDURES)
def test_a_procedure_gives_its_out_parameters_and_its_result_sets(new_database, engine):
    with connect(new_database(engine).url, "shop", writable=True) as db:
        ScriptRun(db).run(PROCEDURES[engine])
        called = db.sql_rules.call_procedure("50%", ["Huế'; --", Decimal("1.25")])
        assert called.out == {"day": date(2026, 3, 4), "total": Decimal("2.50")}
        assert called.result_sets == [[{"n": "Huế'; --"}], []]
        with raises_error(UsageError, "procedure.wrong_argument_count", count=1):
            db.sql_rules.call_procedure("50%", ["a"])
        with raises_error(UsageError, "procedure.not_found"):
            db.sql_rules.call_procedure("50", [])


def test_postgresql_functions_and_procedures_that_commit(new_database):
    database = new_database("postgresql")
    database.run_sql(
        "CREATE TABLE t (at timestamp)",
        "CREATE PROCEDURE p(timestamp) LANGUAGE plpgsql "
        "AS $$ BEGIN INSERT INTO t VALUES ($1); COMMIT; END $$",
        "CREATE FUNCTION f(n int, step int = 1) RETURNS TABLE (i int) "
        "AS 'SELECT generate_series(1, n, step)' LANGUAGE sql",
    )
    with connect(database.url, "shop", writable=True) as db:
        assert db.sql_rules.call_procedure("p", ["2026-03-04"]) == ProcedureResult()
        assert db.sql_rules.call_procedure("f", [2]).result_sets == [[{"i": 1}, {"i": 2}]]
    assert database.run_sql("SELECT * FROM t") == [(datetime(2026, 3, 4),)]


def test_sqlite_says_that_it_has_no_procedures(new_database):
    with (
        connect(new_database("sqlite").url, "shop") as db,
        raises_error(UsageError, "procedure.unsupported"),
    ):
        db.sql_rules.call_procedure("p", [])

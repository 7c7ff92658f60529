import pytest

from subjob.databases import connect
from subjob.databases.engines.mysql.statements import MysqlSqlRules
from subjob.databases.engines.postgresql.statements import PostgresqlSqlRules
from subjob.databases.engines.sqlite.statements import SqliteSqlRules
from subjob.databases.scripts import ScriptRun, split_script
from subjob.errors import InputError, SubjobError, UsageError
from tests.support.errors import raises_error

mysql, postgresql, sqlite = MysqlSqlRules, PostgresqlSqlRules, SqliteSqlRules


@pytest.fixture
def db(database):
    with connect(database.url, "shop", writable=True) as db:
        yield db


@pytest.mark.parametrize(
    ("dialect", "parts"),
    [
        (sqlite, ["SELECT 'a;''b', \"c;\", [d;] /* ; */", "SELECT '\\'"]),
        (
            sqlite,
            [
                "CREATE TRIGGER t AFTER INSERT ON a BEGIN UPDATE b SET end = CASE WHEN 1 THEN 2 END; END",
                "END",
            ],
        ),
        (
            postgresql,
            ["DO $a$ BEGIN PERFORM $$;$$; END $a$", "SELECT E'\\';', '\\' /* /* ; */ ; */", "SELECT a$b$c"],
        ),
        (
            postgresql,
            ["CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END", "BEGIN", "COMMIT"],
        ),
        (postgresql, ["CREATE RULE r AS ON INSERT TO a DO (NOTIFY a; NOTIFY b)", "SELECT 1"]),
        (mysql, ["SELECT 'a\\';', \"b\\\";\", `c;` # it's;\n, 1--1", "/*!40101 SET x = ';' */"]),
        (
            mysql,
            ["CREATE PROCEDURE p() BEGIN IF 1 THEN CASE 1 WHEN 1 THEN DO 1; END CASE; END IF; END", "DO 2"],
        ),
    ],
)
def test_a_script_is_split_only_between_statements(dialect, parts):
    statements = list(split_script("-- it's; a script\n" + ";\n;".join(parts) + "; /* the end */", dialect))
    assert [statement.text for statement in statements] == parts
    assert statements[0].line == 2


def test_delimiter_lines_are_followed():
    statements = split_script(
        "DELIMITER $$\r\nCREATE PROCEDURE p() BEGIN DO 1; END$$\r\ndelimiter ;\r\nDO 2;", mysql
    )
    assert [(statement.line, statement.text) for statement in statements] == [
        (2, "CREATE PROCEDURE p() BEGIN DO 1; END"),
        (4, "DO 2"),
    ]


def test_a_script_that_fails_names_the_line_and_changes_nothing(database, db):
    database.run_sql("CREATE TABLE t (n int PRIMARY KEY)")
    with raises_error(InputError, "database.invalid_value", line=3) as raised:
        ScriptRun(db).run("INSERT INTO t VALUES (1);\n\nINSERT INTO t VALUES (1);")
    assert raised.value.remedy.startswith("Nothing was committed")
    db.execute("INSERT INTO t VALUES (2)")
    assert database.run_sql("SELECT n FROM t") == [(2,)]


def test_implicit_commits_are_reported_and_the_rest_is_rolled_back(database, db):
    with raises_error(SubjobError, "database.invalid_statement", line=3) as caught:
        ScriptRun(db).run("CREATE TABLE t (n int);\nINSERT INTO t VALUES (1);\nnonsense")
    if database.engine == "mysql":
        assert "up to line 1 stay committed" in str(caught.value)
        assert database.run_sql("SELECT n FROM t") == []
    else:
        assert ("Nothing was committed" in str(caught.value), database.list_tables()) == (True, [])


def test_a_scripts_own_transactions_are_kept(database, db):
    insert = "INSERT INTO t VALUES ({});".format
    script = f"CREATE TABLE t (n int); {insert(1)} BEGIN; {insert(2)} ROLLBACK; {insert(3)} COMMIT /* 3 */;"
    with raises_error(SubjobError, "database.invalid_statement", line=2) as raised:
        ScriptRun(db).run(f"{script}\n{insert(4)} nonsense")
    assert "up to line 1 " in raised.value.remedy
    assert database.run_sql("SELECT n FROM t ORDER BY n") == [(1,), (3,)]


@pytest.mark.parametrize("engine", ["postgresql", "sqlite"])
def test_a_statement_that_refuses_a_transaction_names_the_remedy(new_database, engine):
    with connect(new_database(engine).url, "shop", writable=True) as db:
        with raises_error(SubjobError, "database.not_allowed_in_transaction") as raised:
            ScriptRun(db).run("VACUUM")
        assert "transaction to false" in raised.value.remedy
        assert [outcome.verb for outcome in ScriptRun(db, transaction=False).run("VACUUM")] == ["VACUUM"]


def test_a_script_joins_the_callers_transaction_and_cannot_end_it(database, db):
    database.run_sql("CREATE TABLE t (n int)")
    with raises_error(UsageError, "sql.ends_transaction"), db.transaction():
        ScriptRun(db).run("INSERT INTO t VALUES (1); COMMIT")
    assert database.run_sql("SELECT n FROM t") == []


def test_a_pragma_at_the_top_of_a_script_takes_effect(new_database):
    script = "PRAGMA foreign_keys = ON; CREATE TABLE t (n int PRIMARY KEY, up int REFERENCES t);"
    with (
        connect(new_database("sqlite").url, "shop", writable=True) as db,
        raises_error(InputError, "database.invalid_value") as raised,
    ):
        ScriptRun(db).run(f"{script} INSERT INTO t VALUES (1, 2)")
    assert "FOREIGN" in raised.value.cause

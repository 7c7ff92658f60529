"""Errors that drivers raise with a general class, so that only their numbers show their kind."""

import pymssql
import pytest
import sqlalchemy as sa
from oracledb.errors import _Error

from subjob.databases import connect
from subjob.databases.driver_errors import translate_error
from subjob.errors import InputError, ServiceError, TransientError, UsageError
from tests.support.errors import raises_error

FREETDS_SUFFIX = "DB-Lib error message 20018, severity 16:\nGeneral SQL Server error: Check messages\n"
DEAD_PROCESS = "DB-Lib error message 20047, severity 9:\nDBPROCESS is dead or not enabled\n"


def translate_oracle_error(message):
    details = _Error(message, code=int(message[4:9]))  # as the driver builds it from the server's reply
    return translate_error(details.exc_type(details), "erp", sa.make_url("oracle://"))


def translate_mssql_error(error):
    return translate_error(error, "erp", sa.make_url("mssql://"))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("ORA-01722: invalid number", InputError),
        (
            "ORA-01722: value containing 's': N\nORA-03302: (ORA-01722 details) invalid value: secret",
            InputError,
        ),
        ('ORA-01407: cannot update ("APP"."T"."C") to NULL', InputError),
        ("ORA-03113: end-of-file on communication channel", TransientError),
        ("ORA-00028: your session has been killed", TransientError),
        ("ORA-08177: can't serialize access for this transaction", TransientError),
        ("ORA-01031: insufficient privileges", ServiceError),
        ("ORA-20001: the procedure saw ORA-01722", ServiceError),
    ],
)
def test_oracles_errors_are_classified_by_number(message, expected):
    error = translate_oracle_error(message)
    assert type(error) is expected
    assert message[:9] in error.cause
    assert "secret" not in str(error)


@pytest.mark.parametrize(
    ("number", "message", "expected"),
    [
        (245, "Conversion failed when converting the nvarchar value 'secret' to data type int.", InputError),
        (8115, "Arithmetic overflow error converting expression to data type int.", InputError),
        (220, "Arithmetic overflow error for data type tinyint, value = 31337.", InputError),
        (20047, DEAD_PROCESS, TransientError),
        (229, "The SELECT permission was denied on the object 't'.", ServiceError),
    ],
)
def test_sql_servers_errors_are_classified_by_number(number, message, expected):
    error = translate_mssql_error(pymssql.OperationalError(number, (message + FREETDS_SUFFIX).encode()))
    assert type(error) is expected
    assert not any(text in str(error) for text in ("secret", "31337", "20018"))


@pytest.mark.parametrize(
    "error",
    [
        pymssql.OperationalError(f"Cannot commit transaction: {(20047, DEAD_PROCESS)}"),
        pymssql.InterfaceError("Not connected to any MS SQL server"),
        Exception("08S01", "[08S01] Communication link failure"),  # pyodbc's arguments
    ],
    ids=["commit", "closed", "odbc"],
)
def test_a_lost_connection_to_sql_server_is_transient(error):
    assert type(translate_mssql_error(error)) is TransientError


def test_the_error_for_a_long_value_names_the_column_and_not_the_value():
    oracle_message = 'ORA-12899: value too large for column "APP"."T"."NOTE" (actual: 9, maximum: 3)'
    mssql_message = "String or binary data would be truncated in table 'erp.dbo.t', column 'note'"
    mssql_error = pymssql.OperationalError(2628, f"{mssql_message}. Truncated value: 'sec'.{FREETDS_SUFFIX}")
    errors = [translate_oracle_error(oracle_message), translate_mssql_error(mssql_error)]
    assert [(type(error), error.cause) for error in errors] == [
        (InputError, f"erp: {oracle_message}."),
        (InputError, f"erp: {mssql_message}."),
    ]


@pytest.mark.parametrize("engine", ["mysql", "generic-mysql"])
def test_a_row_that_changed_since_the_snapshot_is_a_transient_error(new_database, engine):
    database = new_database(engine)
    database.run_sql("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 0)")
    with connect(database.url, "shop", writable=True) as db:
        has_snapshot_isolation = db.try_execute("SET innodb_snapshot_isolation = ON")  # MariaDB since 10.6.18
        with raises_error(TransientError, "database.transient_failure", status=1020), db.transaction():
            db.fetch_all("SELECT * FROM t")
            database.run_sql("UPDATE t SET n = 1")
            db.execute("UPDATE t SET n = n + 1")
            assert not has_snapshot_isolation
            db.execute("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1020, MESSAGE_TEXT = 'Record has changed'")
    assert database.run_sql("SELECT n FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("engine", "statement", "error_type", "error_id", "status"),
    [
        (
            "mysql",
            "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213",
            TransientError,
            "database.deadlock",
            1213,
        ),
        ("mysql", "SELECT * FROM missing", InputError, "table.not_found", 1146),
        ("mysql", "SELEC 1", UsageError, "database.invalid_statement", 1064),
        (
            "postgresql",
            "DO 'BEGIN RAISE deadlock_detected; END'",
            TransientError,
            "database.deadlock",
            "40P01",
        ),
        ("postgresql", "SELECT * FROM missing", InputError, "table.not_found", "42P01"),
        ("postgresql", "SELECT 1 / 0", InputError, "database.invalid_value", "22012"),
        ("sqlite", "SELEC 1", UsageError, "database.invalid_statement", 1),
    ],
)
def test_an_error_has_the_servers_code(new_database, engine, statement, error_type, error_id, status):
    with (
        connect(new_database(engine).url, "shop", writable=True) as db,
        raises_error(error_type, error_id, connection="shop", status=status),
    ):
        db.execute(statement)

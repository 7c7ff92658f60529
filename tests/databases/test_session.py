"""Transactions, locks, privileges, TLS and errors."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy as sa
import trustme

from subjob.databases import connect
from subjob.errors import InputError, LockedError, ServiceError, TransientError, UsageError
from subjob.schemas.logical import Column, Schema
from tests.support import servers
from tests.support.errors import raises_error

NAMES = Schema([Column("name", length=9, key=True)])
SERVERS = ["mysql", "postgresql"]


def build_batches(*values):
    return [pa.record_batch({"name": values})]


def test_a_failed_inner_transaction_undoes_only_its_own_work(database):
    with connect(database.url, "test", writable=True) as db:
        db.create_table("t", NAMES)
        with db.transaction():
            db.insert("t", build_batches("a"))
            with pytest.raises(InputError):
                db.insert("t", [*build_batches("b"), *build_batches("a")])
            db.upsert("t", build_batches("c"), ["name"])
            assert database.run_sql("SELECT * FROM t") == []
    assert database.run_sql("SELECT * FROM t ORDER BY name") == [("a",), ("c",)]


def test_a_new_table_is_created_atomically(database):
    with connect(database.url, "test", writable=True) as db:
        with (
            raises_error(InputError, "value.unfit", connection="test", table="t"),
            db.create_table_atomically("t", NAMES) as working_name,
        ):
            db.insert(working_name, build_batches("a", "far too long"))
        assert database.list_tables() == []
        with db.create_table_atomically("t", NAMES) as working_name:
            db.insert(working_name, build_batches("a"))
            assert "t" not in database.list_tables()
    assert database.list_tables() == ["t"]


def test_a_reading_connection_cannot_write(database):
    database.run_sql("CREATE TABLE t (n int)")
    with connect(database.url, "test") as db, raises_error(UsageError, "connection.read_only"):
        db.execute("INSERT INTO t VALUES (1)")


def test_a_lock_holds_one_table_until_its_connection_ends(database, new_database):
    with (
        connect(database.url, "test", True) as second,
        connect(new_database(database.engine).url, "far", True) as other_database,
    ):
        with connect(database.url, "test", True) as first:
            first.lock("t")
            first.lock("t")
            second.lock("u")
            other_database.lock("t")
            with raises_error(LockedError, "table.locked", connection="test", table="t"):
                second.lock("t")
        second.lock("t")


@pytest.mark.parametrize("engine", SERVERS)
def test_the_grants_that_are_printed_are_enough(new_database, engine):
    admin = new_database(engine)
    admin.run_sql("CREATE TABLE seen (n int)", "CREATE TABLE t (id serial, name varchar(9))")
    if engine == "postgresql":
        admin.run_sql(f"REVOKE TEMP ON DATABASE {sa.make_url(admin.url).database} FROM PUBLIC")
    with connect(admin.create_user("GRANT SELECT ON t TO {user}").url, "test", writable=True) as db:
        with pytest.raises(ServiceError) as error:
            db.check_privileges(read=["seen"], write=["t", "new"])
        url = db.url
    assert admin.list_tables() == ["seen", "t"]
    admin.run_sql(*re.findall("GRANT .*(?=;)", error.value.remedy))
    with connect(url, "test", writable=True) as db:
        db.check_privileges(read=["seen"], write=["t", "new"])
        db.create_table("new", NAMES)
        db.insert("t", build_batches("a"))
        assert db.upsert("t", build_batches("a", "b"), ["name"]) == (1, 0)
        assert db.replace("new", build_batches("a")) == 1


@pytest.mark.parametrize("engine", SERVERS)
def test_a_wrong_password_is_permanent_and_a_closed_port_is_transient(new_database, engine):
    url = sa.make_url(new_database(engine).url)
    with raises_error(ServiceError, "database.login_failed") as error:
        connect(url.set(password="mật-khẩu"), "test")
    assert not isinstance(error.value, TransientError)
    assert "khẩu" not in str(error.value)
    with raises_error(TransientError, "database.unreachable"):
        connect(url.set(port=servers.reserve_port()), "test")


@pytest.mark.parametrize(
    ("engine", "session_id_query", "kill"),
    [
        ("mysql", "SELECT CONNECTION_ID()", "KILL {}"),
        ("postgresql", "SELECT pg_backend_pid()", "SELECT pg_terminate_backend({})"),
    ],
)
def test_a_connection_lost_during_a_read_is_an_error_and_is_not_reopened(
    new_database, engine, session_id_query, kill
):
    database = new_database(engine)
    database.run_sql("CREATE TABLE t (n int)", f"INSERT INTO t VALUES {', '.join(['(1)'] * 100)}")
    with connect(database.url, "test") as db:
        session_id = db.execute(session_id_query).scalar()
        batches = db.read("SELECT repeat('x', 500) AS name FROM t a, t b, t c")
        next(batches)
        database.run_sql(kill.format(session_id))
        with pytest.raises(TransientError):
            list(batches)
        assert not db.is_alive()
        assert not db.is_alive()


@pytest.mark.parametrize(
    "url",
    [
        "unknown://u:secret@h/d",
        "secret",
        "mysql://u:secret@127.0.0.1:1",
        "mysql://u:secret@127.0.0.1:1/d?sslmod=x",
        "sqlite://",
    ],
)
def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(UsageError) as error:
        connect(url, "test")
    assert "secret" not in str(error.value)


def test_reading_a_missing_sqlite_file_does_not_create_it(tmp_path):
    with raises_error(InputError, "database.file_not_found"):
        connect(f"sqlite:///{tmp_path}/typo.db", "test")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("engine", SERVERS)
def test_tls_options_in_the_url(engine):
    with tempfile.TemporaryDirectory() as name:
        directory, authority = Path(name), trustme.CA()
        directory.chmod(0o755)
        authority.cert_pem.write_to_path(directory / "ca.pem")
        trustme.CA().cert_pem.write_to_path(directory / "other.pem")
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
            pem := directory / "server.pem"
        )
        if engine == "mysql":
            server = servers.start_mariadb(f"--ssl-cert={pem}", f"--ssl-key={pem}")
            verified, required = "ssl_ca=", "ssl-mode=REQUIRED"
            cipher = "SHOW STATUS LIKE 'Ssl_cipher'"
        else:
            pem.chmod(0o600)
            if os.geteuid() == 0:  # the server then runs as nobody, and wants to own its key
                shutil.chown(pem, "nobody")
            server = servers.start_postgresql("--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}")
            verified, required = "sslmode=verify-full&sslrootcert=", "sslmode=require"
            cipher = "SELECT cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        with server as url:
            named = url.replace("127.0.0.1", "localhost")
            for valid_url in (f"{named}?{verified}{directory}/ca.pem", f"{url}?{required}"):
                with connect(valid_url, "test") as db:
                    assert db.fetch_all(cipher)[0][-1]
                    assert (
                        len(next(db.read("SELECT repeat('x', 5000000) AS long_text"))[0][0].as_py())
                        == 5_000_000
                    )
            for invalid_url in (
                f"{named}?{verified}{directory}/other.pem",
                f"{url}?{verified}{directory}/ca.pem",
            ):
                with raises_error(ServiceError, "database.login_failed"):
                    connect(invalid_url, "test")

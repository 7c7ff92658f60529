"""Sources and targets that take part in a server's own replication."""

import secrets
from dataclasses import replace

import pytest
import sqlalchemy as sa

from subjob.cdc.setup import describe_publication_risk
from subjob.errors import ServiceError, UsageError
from tests.support import servers
from tests.support.cdc import ITEMS, THREE_ITEMS, Mirror, get_change_counts
from tests.support.cdc_servers import get_database_on, start_replication, start_standby, wait_for_replication
from tests.support.databases import ScratchDatabase
from tests.support.errors import raises_error
from tests.support.servers import wait_until

PUBLICATIONS = ["FOR ALL TABLES", "FOR TABLES IN SCHEMA public"]


@pytest.fixture(scope="module")
def publisher():
    with servers.start_postgresql(
        "--fsync=off", "--wal_level=logical", "--wal_retrieve_retry_interval=100"
    ) as url:
        yield ScratchDatabase(url)


@pytest.fixture
def subscribe(publisher):
    """Makes a logical replica of a database's items."""
    subscriptions = []

    def subscribe(published, publication):
        replica, name = publisher.create_database(), f"s{secrets.token_hex(4)}"
        # On one server, CREATE SUBSCRIPTION would wait for itself if it created the slot.
        published.run_sql(
            f"CREATE PUBLICATION everything {publication}",
            f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')",
        )
        replica.run_sql(
            ITEMS,
            THREE_ITEMS,
            f"CREATE SUBSCRIPTION {name} CONNECTION '{published.url}' PUBLICATION everything "
            "WITH (create_slot = false, copy_data = false)",
        )
        subscriptions.append((replica, name))
        return replica

    yield subscribe
    for replica, name in subscriptions:
        replica.run_sql(f"DROP SUBSCRIPTION {name}")


def wait_for_items(database, count):
    wait_until(
        lambda: database.run_sql("SELECT count(*) FROM items") == [(count,)], description="replication"
    )


@pytest.mark.parametrize("publication", PUBLICATIONS)
def test_a_source_that_publishes_new_tables_is_refused_and_its_subscriber_serves_instead(
    publisher, subscribe, new_database, publication
):
    source = publisher.create_database()
    source.run_sql(ITEMS, THREE_ITEMS)
    replica = subscribe(source, publication)
    with raises_error(UsageError, "cdc.source_published") as raised:
        Mirror(source, None).set_up()
    assert "everything" in str(raised.value)
    assert source.list_tables() == ["items"]

    mirror = Mirror(replica, new_database("sqlite")).start()
    source.run_sql("UPDATE items SET name = 'z' WHERE id = 1", "DELETE FROM items WHERE id = 2")
    wait_for_items(replica, 2)
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 1, 1)


def test_a_later_publication_is_reported_and_removal_does_not_stop_it(publisher, subscribe, new_database):
    mirror = Mirror(publisher.create_database(), new_database("sqlite"))
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    replica = subscribe(mirror.source, "FOR TABLE items")
    mirror.start()
    with mirror.connect() as db:
        assert describe_publication_risk(db) is None
        mirror.source.run_sql("ALTER PUBLICATION everything SET TABLES IN SCHEMA public")
        assert "publication everything" in describe_publication_risk(db)
    mirror.remove()
    mirror.source.run_sql("DELETE FROM items WHERE id = 1")
    wait_for_items(replica, 2)


@pytest.mark.parametrize("publication", PUBLICATIONS)
def test_a_sync_does_not_stop_the_subscribers_of_its_target(publisher, subscribe, new_mirror, publication):
    mirror = replace(new_mirror("sqlite", "sqlite"), target=publisher.create_database())
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    mirror.target.run_sql(ITEMS, THREE_ITEMS)
    replica = subscribe(mirror.target, publication)
    mirror.set_up()
    mirror.sync("replace")
    assert get_change_counts(mirror.sync_and_verify("DELETE FROM items WHERE id = 1")["items"]) == (0, 0, 1)
    wait_for_items(replica, 2)


def assert_refused(mirror):
    for attempt in (mirror.sync, mirror.take, mirror.read_backlogs, replace(mirror, subscriber="new").set_up):
        with raises_error(UsageError, "cdc.source_is_replica"):
            attempt()


def test_a_standby_is_refused(new_database):
    with servers.start_postgresql("--fsync=off") as url:
        mirror = Mirror(ScratchDatabase(url), new_database("sqlite")).start(ITEMS, THREE_ITEMS)
        with start_standby(mirror.source) as standby:
            assert_refused(replace(mirror, source=standby))


@pytest.fixture(scope="module")
def mariadb_pair():
    settings = ["--log-bin=log", "--binlog-format=ROW", "--innodb-flush-log-at-trx-commit=0"]
    with (
        servers.start_mariadb("--server-id=1", *settings) as one,
        servers.start_mariadb("--server-id=2", *settings) as two,
    ):
        yield ScratchDatabase(one), ScratchDatabase(two)


@pytest.fixture
def replicated(mariadb_pair, new_database):
    """A database on the primary, and a mirror of its replica that was set up before replication started."""
    primary, replica = mariadb_pair
    original = primary.create_database()
    original.run_sql(ITEMS, THREE_ITEMS)
    replica.run_sql(f"CREATE DATABASE {sa.make_url(original.url).database}")
    mirror = Mirror(get_database_on(original, replica), new_database("sqlite")).start(ITEMS, THREE_ITEMS)
    start_replication(replica, primary)
    yield original, mirror
    for server in mariadb_pair:
        server.run_sql("STOP SLAVE", "RESET SLAVE ALL")
    replica.run_sql("SET GLOBAL slave_run_triggers_for_rbr = NO, GLOBAL replicate_do_db = ''")


def test_a_row_based_replica_is_refused(replicated):
    original, mirror = replicated
    limited = mirror.source.create_user("GRANT ALL ON * TO {user}")  # it may not see the replication's status
    original.run_sql("DELETE FROM items WHERE id = 1")
    wait_for_replication(mirror.source, original)
    assert mirror.count_stored_changes() == 0
    assert_refused(mirror)
    assert_refused(replace(mirror, source=limited))


def test_a_replica_that_fires_triggers_is_accepted(replicated):
    original, mirror = replicated
    mirror.source.run_sql("STOP SLAVE", "SET GLOBAL slave_run_triggers_for_rbr = ENFORCE", "START SLAVE")
    original.run_sql("DELETE FROM items WHERE id = 1")
    wait_for_replication(mirror.source, original)
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 0, 1)


def test_a_replica_of_other_databases_is_accepted(replicated):
    _, mirror = replicated
    mirror.source.run_sql("STOP SLAVE", "SET GLOBAL replicate_do_db = 'other'", "START SLAVE")
    assert get_change_counts(mirror.sync_and_verify("DELETE FROM items WHERE id = 1")["items"]) == (0, 0, 1)


def test_servers_that_replicate_each_other_are_accepted(replicated, mariadb_pair, new_database):
    primary, replica = mariadb_pair
    start_replication(primary, replica)
    source = primary.create_database()
    wait_until(lambda: replica.run_sql("SHOW SLAVE HOSTS") and primary.run_sql("SHOW SLAVE HOSTS"))
    mirror = Mirror(source, new_database("sqlite")).start(ITEMS, THREE_ITEMS)
    wait_for_replication(replica, primary)
    get_database_on(source, replica).run_sql("DELETE FROM items WHERE id = 1")
    wait_for_replication(primary, replica)
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 0, 1)


def test_a_binary_log_without_super_gets_a_remedy_and_leaves_nothing(mariadb_pair, mysql_server):
    has_binary_log = mysql_server.run_sql("SELECT @@log_bin AND NOT @@log_bin_trust_function_creators") == [
        (1,)
    ]
    source = (mysql_server if has_binary_log else mariadb_pair[0]).create_database()
    source.run_sql(ITEMS)
    with raises_error(ServiceError, "cdc.super_privilege_required") as raised:
        Mirror(source.create_user("GRANT ALL ON * TO {user}"), None).set_up()
    assert "log_bin_trust_function_creators" in str(raised.value)
    assert source.list_tables() == ["items"]

"""A seeded stress test with several writers, two subscribers, and syncs that are killed.

Its delays only vary the interleaving. No assertion depends on them.
"""

import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import sqlalchemy as sa

from subjob.cdc.feed import FIRST_COPY
from subjob.databases import connect
from subjob.flows.verify_tables import verify_tables
from tests.support.cdc import execute_with_foreign_keys, open_session
from tests.support.cdc_loop import sync_forever
from tests.support.servers import wait_until

WRITERS, KILLS, ROWS, MIN_COMMITS = 4, 5, 300, 6
TABLES = {
    "people": "id int PRIMARY KEY, email varchar(20) UNIQUE, n int",
    "orders": "id int PRIMARY KEY, person int, n int, "
    "FOREIGN KEY (person) REFERENCES people (id) ON DELETE CASCADE ON UPDATE CASCADE",
    "items": "ordered int, position_number int, n int, PRIMARY KEY (ordered, position_number), "
    "FOREIGN KEY (ordered) REFERENCES orders (id) ON DELETE CASCADE",
}


def fill(source):
    rows = {"people": "({0}, 'e{0}', 0)", "orders": "({0}, {0}, 0)", "items": "({0}, 0, 0)"}
    for table, columns in TABLES.items():
        values = ", ".join(map(rows[table].format, range(-1, ROWS)))  # nobody touches row -1
        execute_with_foreign_keys(
            source, f"CREATE TABLE {table} ({columns})", f"INSERT INTO {table} VALUES {values}"
        )


def generate_statements(rng):
    """Many of them break a constraint, and their transaction is rolled back."""
    a, b, n = rng.randrange(ROWS), rng.randrange(ROWS), rng.randrange(10**6)
    return rng.choice(
        [
            [f"INSERT INTO people VALUES ({a}, 'e{b}', {n})"],
            [f"INSERT INTO people VALUES ({ROWS + n}, NULL, 0)"],  # never written again, so a miss would stay
            [f"INSERT INTO orders VALUES ({a}, {b}, {n})"],
            [f"INSERT INTO items VALUES ({a}, {n}, {n})"],
            [f"UPDATE people SET n = {n} WHERE id BETWEEN {a} AND {a + 2}"],
            [f"UPDATE people SET id = {b} WHERE id = {a}"],
            [f"UPDATE orders SET person = {b} WHERE id = {a}"],
            [f"UPDATE items SET ordered = {b}, n = {n} WHERE ordered = {a}"],
            [f"DELETE FROM people WHERE id = {a} AND id < 50"],
            [f"DELETE FROM orders WHERE id = {a}", f"INSERT INTO orders VALUES ({a}, {b}, {n})"],
            [
                f"UPDATE people SET email = 'swap{n}' WHERE email = 'e{a}'",
                f"UPDATE people SET email = 'e{a}' WHERE email = 'e{b}'",
                f"UPDATE people SET email = 'e{b}' WHERE email = 'swap{n}'",
            ],
        ]
    )


def write_until_stopped(source, seed, stop):
    """Write until `stop` is set and at least MIN_COMMITS transactions have committed."""
    rng, commits = random.Random(seed), 0
    is_sqlite = source.engine == "sqlite"
    with open_session(source) as run:
        run("PRAGMA foreign_keys = ON" if is_sqlite else "SELECT 1")
        while not stop.wait(0.05 if is_sqlite else 0.01) or commits < MIN_COMMITS:
            try:
                run("BEGIN")
                for _ in range(rng.randint(1, 3)):
                    for statement in generate_statements(rng):
                        run(statement)
                if rng.random() < 0.1:
                    time.sleep(0.05 if is_sqlite else 0.6)  # syncs come and go meanwhile
                run(ending := rng.choice(["COMMIT"] * 4 + ["ROLLBACK"]))
                commits += ending == "COMMIT"
            except sa.exc.IntegrityError, sa.exc.OperationalError:  # also a deadlock with another writer
                run("ROLLBACK")


def sync_and_kill(mirror, syncs, seconds):
    """Let some syncs end, and kill a later one. Return the reasons for any reload or failure."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([sync_forever.__module__, "psycopg", "pymysql", "pytest"])
    reports, sender = processes.Pipe(duplex=False)
    loop = processes.Process(
        target=sync_forever, args=(mirror.source.url, mirror.target.url, mirror.subscriber, sender)
    )
    with reports:
        with sender:
            loop.start()
        try:
            received = [reports.recv() for _ in range(1 + syncs)]
            time.sleep(seconds)
            assert loop.is_alive()
        finally:
            loop.kill()
            loop.join()
        with suppress(EOFError):
            while True:
                received.append(reports.recv())
    return {reason for reasons in received for reason in reasons}


def test_the_targets_converge(mirror, new_database, set_keys):
    rng, stop = random.Random(6), threading.Event()
    other = replace(mirror, target=new_database(mirror.source.engine), subscriber="other")
    fill(mirror.source)
    mirror.set_up()
    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write_until_stopped, mirror.source, seed, stop) for seed in range(WRITERS)]
        try:
            other.set_up()
            reasons = set()
            for kill in range(KILLS):
                reasons |= sync_and_kill(mirror, min(kill, 2), rng.uniform(0.05, 0.4))
                assert other.sync().errors == {}
        finally:
            stop.set()
    for writer in writers:
        writer.result()
    with connect(mirror.target.url, "target", writable=True) as target:
        wait_until(lambda: target.try_lock("all tables"))
    reasons |= {
        result.reload for subscriber in (mirror, other) for result in subscriber.sync_and_verify().values()
    }
    assert reasons <= {None, FIRST_COPY}  # a reload would hide a missed change
    assert [mirror.count_stored_changes(table) for table in TABLES] == [0, 0, 0]
    set_keys({"connection.shop": mirror.source.url, "connection.copy": mirror.target.url})
    verify_tables("shop", "copy")

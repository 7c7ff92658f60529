"""Subscriptions that version 0.1.0 set up go on where they stopped.

Each SQL file is a dump of a source after this history: both subscribers copied the tables; item 4 was
inserted; `job` acknowledged that; item 2 was updated, item 3 was deleted, and the code x became y.
"""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pytest

from subjob.cdc.registry import read_all_subscriptions
from tests.support.cdc import Mirror, get_change_counts, prepare_source, run_script

CODES = '"v1.codes"'
TARGET = """
    CREATE TABLE "items" ("id" BIGINT NOT NULL, "name" VARCHAR(20), PRIMARY KEY ("id"));
    INSERT INTO "items" VALUES (1, 'a'), (2, 'b'), (3, 'c');
    CREATE TABLE "v1.codes" ("code" VARCHAR(9) NOT NULL, PRIMARY KEY ("code"));
    INSERT INTO "v1.codes" VALUES ('x');
"""


@pytest.fixture
def mirror(database, new_database):
    mirror = Mirror(prepare_source(database), new_database("sqlite"))
    dump = Path(__file__).with_name(f"cdc_{database.engine}.sql").read_text()
    if database.engine == "mysql" and "MariaDB" not in database.run_sql("SELECT VERSION()")[0][0]:
        dump = dump.replace("utf8mb4_nopad_bin", "utf8mb4_0900_bin")
    run_script(database, dump)
    run_script(mirror.target, TARGET)
    # Loading a dump changes each table's identity, and the target has a new path.
    address = sha256(str(Path(mirror.target.url.removeprefix("sqlite:///")).resolve()).encode()).hexdigest()
    with mirror.connect() as db:
        for subscription in read_all_subscriptions(db):
            db.execute(
                "UPDATE etl_cdc_subscriptions SET state = replace(state, :old, :new), target = :target "
                "WHERE token = :token",
                {
                    "old": f'"{subscription.state.identity}"',
                    "new": f'"{db.triggers.read_fingerprint(subscription.table)}"',
                    "target": subscription.target and address,
                    "token": subscription.token,
                },
            )
    return mirror


def test_pending_and_new_changes_reach_the_target_and_the_job(mirror):
    job = replace(mirror, subscriber="job")
    assert [subscriber.read_backlogs()["items"].change_count for subscriber in (mirror, job)] == [3, 2]

    outcomes = mirror.sync_and_verify()
    assert (get_change_counts(outcomes["items"]), outcomes[CODES].inserted, outcomes[CODES].deleted) == (
        (1, 1, 1),
        1,
        1,
    )
    pending = job.take()
    items = pending.tables[0]
    assert items.reload is None
    assert (items.rows.to_pylist(), items.deleted.to_pylist()) == ([{"id": 2, "name": "B"}], [{"id": 3}])
    job.acknowledge(pending)
    assert mirror.count_stored_changes() == 0

    assert get_change_counts(mirror.sync_and_verify("DELETE FROM items WHERE id = 1")["items"]) == (0, 0, 1)
    assert mirror.set_up().install_statements == []
    job.remove()
    assert mirror.remove() == ["items", CODES]
    assert mirror.source.list_tables() == ["items", "v1.codes"]

"""`step.map` on a Dask cluster of separate processes."""

import os
import re
import signal
import threading
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import dask
import pytest
import sqlalchemy as sa
from distributed import Client
from prefect import get_run_logger, unmapped

from subjob import (
    SubjobError,
    abort,
    archive_files,
    checks,
    count,
    current_context,
    job,
    report,
    require,
    rows,
    send_mail,
    step,
    warn,
)
from subjob.control import is_resumed
from subjob.flows.load_file import load_file
from subjob.tasks.sql import execute
from tests.support.commands import run_subjob
from tests.support.errors import assert_error
from tests.support.manual import run_page
from tests.support.servers import reserve_port

FILES = [f"in/{number}.csv" for number in range(4)]


@pytest.fixture
def cluster_sandbox(cluster, sandbox):
    sandbox.set_keys({"dask_address": cluster.scheduler_address, "var.rate": "2"})
    sandbox.add_table("shop", "products", [{"id": 1, "price": Decimal("1.25")}])
    sandbox.add_table("shop", "log", [], "part integer")
    for number, path in enumerate(FILES):
        lines = [f"{number * 100 + line},{1 if line else 9}\n" for line in range(50)]
        sandbox.add_file(path, "id,product\n" + "".join(lines))
    return sandbox


def build_mapping_job(mapped, *arguments):
    return job(name="mapping")(lambda: mapped.map(*arguments).result())


def kill_worker_once():
    if not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class Priced:
    path: str
    process: int


@step
def price(path: str, products: rows.Lookup, kill_at: int | None = None) -> Priced:
    rate = int(current_context().variables["rate"])
    with rows.to_table("warehouse", "priced", "id integer, total decimal(6,2)", if_exists="append") as out:
        for order in rows.from_file(path):
            if product := products.get(order.product):
                out.write(id=order.id, total=product.price * rate)
            else:
                rows.reject(order, "unknown product")
    rows.from_table("shop", "products").to_file(f"out/{Path(path).name}")
    count(files=1)
    warn(f"{path} is late.", 4)
    report(path, [{"rate": rate}])
    get_run_logger().info("Priced %s.", path)
    if path == kill_at:
        kill_worker_once()
    return Priced(path, os.getpid())


@job
def price_all(kill_at: str | None = None) -> list[Priced]:
    execute("warehouse", "DELETE FROM priced")
    current_context().writer("warehouse", "priced")  # the run holds the lock
    products = rows.from_table("shop", "products").lookup("id")
    return price.map(FILES, unmapped(products), unmapped(kill_at)).result()


def summarize_result(cluster_sandbox, result):
    return {
        "code": result.code,
        "counts": result.counts,
        "warnings": sorted(item.message.partition(" They are in")[0] for item in result.warnings),
        "rejects": sorted(result.rejects, key=str),
        "reports": [result.reports[path] for path in FILES],
        "rows": cluster_sandbox.table("warehouse", "priced", "id"),
        "files": {path.name: path.read_text() for path in cluster_sandbox.folder.glob("out/*")},
    }


def test_a_killed_worker_changes_nothing_in_the_outcome(cluster_sandbox, new_database, caplog):
    cluster_sandbox.add_connection("warehouse", new_database("postgresql").url)
    cluster_sandbox.add_table("warehouse", "priced", [], "id integer, total decimal(6,2)")
    caplog.set_level("INFO")  # a LocalCluster raises the level of every handler
    result = cluster_sandbox.run(price_all, kill_at=FILES[2])
    assert (result.code, (cluster_sandbox.folder / "killed").exists()) == (4, True), result.message
    assert [item.path for item in result.value] == FILES
    assert all(isinstance(item, Priced) and item.process != os.getpid() for item in result.value)
    assert caplog.messages.count("Priced in/2.csv.") == caplog.messages.count("in/2.csv is late.") == 1
    on_cluster = summarize_result(cluster_sandbox, result)
    assert (len(on_cluster["rows"]), len(on_cluster["rejects"])) == (196, 4)
    assert on_cluster == summarize_result(
        cluster_sandbox, cluster_sandbox.run(price_all, context_params={"dask_address": ""})
    )


@job
def child(part: int) -> int:
    count(output=1)
    return part * 2


def test_the_steps_and_jobs_that_it_calls_run_once(cluster_sandbox):
    @step
    def work(part):
        execute("shop", "INSERT INTO log VALUES (:part)", {"part": part})
        load_file(FILES[part], "shop", "orders", if_exists="append") if part == 1 else None
        send_mail(f"Part {part}", to="ops@example.com")
        doubled = child(part)
        if part == 1:
            kill_worker_once()
        return doubled

    result = cluster_sandbox.run(build_mapping_job(work, [0, 1]))
    assert (result.code, result.value, result.counts_of("child")) == (0, [0, 2], {"output": 2}), (
        result.message
    )
    assert cluster_sandbox.table("shop", "log", "part") == [{"part": 0}, {"part": 1}]
    assert len(cluster_sandbox.table("shop", "orders")) == 50
    assert sorted(mail.subject for mail in result.mails) == ["Part 0", "Part 1"]


def insert(part, then=lambda: None):
    current_context().writer("shop", "log").insert("log", [{"part": part}])
    then()
    return os.getpid()


def test_workers_write_one_table_by_themselves_under_the_locks_of_the_run(cluster_sandbox):
    @job
    def direct(in_transaction: bool = False):
        db = current_context().writer("shop", "log")
        if in_transaction:
            with db.transaction():
                return step(insert).map([9]).result()
        return step(insert).map([1, 2, 3]).result()

    result = cluster_sandbox.run(direct)
    assert (result.code, os.getpid() in result.value) == (0, False), result.message
    assert_error(
        cluster_sandbox.run(direct, in_transaction=True).error, "cluster.open_transaction", connection="shop"
    )
    assert [row["part"] for row in cluster_sandbox.table("shop", "log", "part")] == [1, 2, 3]


def test_a_kill_after_a_direct_commit_fails_the_run_and_duplicates_no_row(cluster_sandbox):
    result = cluster_sandbox.run(build_mapping_job(step(insert), [1], unmapped(kill_worker_once)))
    assert (result.code, result.error.id) == (13, "cluster.worker_lost"), result.message
    assert cluster_sandbox.table("shop", "log") == [{"part": 1}]


@step
def stop():
    abort("No stock.", 21)


class CustomError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_custom_error():
    raise CustomError("this", "that")


def handle_a_failure():
    try:
        stop()
    except SubjobError:
        return


def fail_after_writing():
    rows.from_values([{"part": 1}]).to_table("shop", "log", if_exists="append")
    for row in rows.from_file(FILES[0]):
        rows.reject(row, "odd") if row.id < 1 else 1 / 0


@pytest.mark.parametrize(
    "work",
    [
        stop,
        handle_a_failure,
        raise_custom_error,
        fail_after_writing,
        lambda: rows.from_file(FILES[0]).check(checks.accepted_values("product", [1])),
        lambda: rows.from_values([{"part": "x"}]).to_table("shop", "log", if_exists="append"),
        lambda: rows.from_table("crm", "people"),
        lambda: [rows.reject(row, "invalid") for row in rows.from_values([{"id": 1}] * 10)],
    ],
)
def test_a_failure_is_the_same_as_without_a_cluster(cluster_sandbox, work):
    def summarize_failure(result):
        warnings = [(item.code, item.where) for item in result.warnings]
        message = re.sub(r"\S+_\d{8}_\S+", "FILE", result.message)
        return (
            result.code,
            message,
            type(result.error),
            getattr(result.error, "id", None),
            getattr(result.error, "fields", {}).keys(),
            result.counts,
            warnings,
            result.rejects,
            result.failed_checks,
        )

    mapping_job = build_mapping_job(step(name="work")(lambda _: work()), [1])
    result = cluster_sandbox.run(mapping_job)
    assert result.code > 0
    assert summarize_failure(result) == summarize_failure(
        cluster_sandbox.run(mapping_job, context_params={"dask_address": ""})
    )
    assert cluster_sandbox.table("shop", "log") == []


def test_an_unpicklable_value_or_a_nested_submit_is_refused(cluster_sandbox):
    lock = threading.Lock()
    for work, error_id in [
        (lambda _: lock.locked(), "cluster.not_picklable"),
        (lambda _: threading.Lock(), "cluster.not_picklable"),
        (lambda _: stop.submit(), "cluster.nested_submit"),
    ]:
        result = cluster_sandbox.run(build_mapping_job(step(name="work")(work), [1]))
        assert (result.code, result.error.id, "local=True" in result.message) == (11, error_id, True)
    assert cluster_sandbox.run(
        build_mapping_job(step(name="work", local=True)(lambda _: lock.locked()), [1])
    ).value == [False]


def test_a_secret_that_is_an_override_is_not_sent(cluster_sandbox, monkeypatch):
    sent, submit = [], Client.submit
    monkeypatch.setattr(Client, "submit", lambda *args, **key: sent.append(args[-1]) or submit(*args, **key))
    cluster_sandbox.set_keys(
        {"var.api_token": "t0ken-of-the-api", "connection.crm": "postgresql://me:pa55word@127.0.0.1/crm"}
    )
    for work in (
        lambda _: current_context().variables.get("api_token"),
        lambda _: current_context().url("crm"),
    ):
        result = cluster_sandbox.run(build_mapping_job(step(name="work")(work), [1]))
        assert (result.code, result.error.id, "override" in result.message) == (
            11,
            "cluster.secret_missing",
            True,
        )
    assert len(sent) == 2
    assert not any(secret in order for order in sent for secret in (b"t0ken-of-the-api", b"pa55word"))


def test_an_invalid_context_key_gives_the_same_error_on_a_worker(cluster_sandbox, monkeypatch):
    monkeypatch.setenv("SUBJOB_CONNECTION__CRM", "no URL")
    reading_job = build_mapping_job(step(name="work")(lambda _: current_context().url("crm")), [1])
    local_error = cluster_sandbox.run(reading_job, context_params={"dask_address": ""}).error
    assert local_error.id == "connection.invalid_url"
    assert_error(cluster_sandbox.run(reading_job).error, local_error.id, **local_error.fields)


def test_a_worker_finds_a_secret_where_the_run_found_it(cluster_sandbox, cluster, monkeypatch):
    file = cluster_sandbox.add_file(
        "own.yaml", f"dask_address: {cluster.scheduler_address}\nvar: {{token: in-the-file}}\n"
    )
    reading_job = build_mapping_job(
        step(name="work")(lambda _: current_context().variables["token"][::-1]), [1]
    )
    assert cluster_sandbox.run(lambda: reading_job(context=str(file))).value == ["elif-eht-ni"]
    monkeypatch.setenv("SUBJOB_VAR__TOKEN", "in-the-environment")
    result = cluster_sandbox.run(lambda: reading_job(context=str(file)))
    assert_error(result.error, "cluster.secret_missing", parameter="var.token")
    assert "run's environment" in result.message


def test_a_call_that_times_out_writes_nothing(cluster_sandbox):
    @step(timeout_seconds=1)
    def slow(part):
        rows.from_values([{"part": part}]).to_table("shop", "log", if_exists="append")
        ended = Path("ended").absolute()
        while not ended.exists():
            time.sleep(0.05)

    result = cluster_sandbox.run(build_mapping_job(slow, [1]))
    cluster_sandbox.add_file("ended", "")
    assert (result.code, cluster_sandbox.table("shop", "log")) == (10, [])


def test_a_cluster_that_is_down(sandbox):
    sandbox.set_keys({"dask_address": f"tcp://127.0.0.1:{reserve_port()}"})
    with dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
        result = sandbox.run(build_mapping_job(step(insert), [1, 2]))
    assert (result.code, result.error.id) == (13, "cluster.unavailable")


def test_the_manual(cluster, prefect_server, new_database, tmp_path):
    """A job in the user's own files. The workers load the database's password from the saved context."""
    warehouse = new_database("postgresql")
    assert sa.make_url(warehouse.url).password
    keys = {"connection.warehouse": warehouse.url, "dask_address": cluster.scheduler_address}
    run_subjob("context", "save", "cluster", *(f"--set={key}={keys[key]}" for key in keys), cwd=tmp_path)
    run_page("how-to/run-on-several-machines.md", tmp_path, warehouse)
    assert warehouse.run_sql("SELECT id, total FROM sales ORDER BY id") == [
        (1, Decimal("3.75")),
        (3, Decimal("8.00")),
    ]


def test_text_outputs_and_archived_inputs_of_a_resumed_run(cluster_sandbox):
    @step
    def append_row_count(path: str) -> None:
        with rows.to_text("sizes.txt", append=True) as out:
            out.write(f"{len(list(rows.from_file(path)))}\n")

    @job(retries=1)
    def nightly() -> None:
        if is_resumed():
            append_row_count.map(FILES).result()
        archive_files("in", "done")
        require(is_resumed(), "Not yet.")

    result = cluster_sandbox.run(nightly)
    assert result.code == 0, result.message
    assert Path("sizes.txt").read_text() == "50\n" * 4


def test_a_worker_commits_its_outputs_before_it_reads_or_mails_them(cluster_sandbox):
    @step
    def export(part):
        rows.from_values([{"part": part}]).to_table("shop", "log", if_exists="append")
        rows.reject({"part": part}, "is a test")
        rows.from_table("shop", "log", where={"part": part}).to_file(f"out/{part}.csv")
        send_mail("Done", to="ops@example.com", attachments=[f"out/{part}.csv"])

    result = cluster_sandbox.run(build_mapping_job(export, [1, 2]))
    assert (result.code, len(result.rejects), len(cluster_sandbox.table("shop", "log"))) == (1, 2, 2), (
        result.message
    )
    attachments = sorted(content.split() for mail in result.mails for content in mail.attachments.values())
    assert attachments[:2] == [[b"part", b"1"], [b"part", b"2"]]


def test_a_kill_after_an_early_commit_doubles_nothing_even_with_retries(cluster_sandbox):
    @step(retry=True)
    def append(part):
        rows.from_values([{"part": part}]).to_table("shop", "log", if_exists="append")
        rows.from_table("shop", "log")
        kill_worker_once()

    assert_error(cluster_sandbox.run(build_mapping_job(append, [1])).error, "cluster.worker_lost")
    assert cluster_sandbox.table("shop", "log") == [{"part": 1}]


def test_a_worker_cannot_archive_its_input_inside_an_open_output(cluster_sandbox):
    @step
    def load(path):
        with rows.to_table("shop", "orders") as output:
            for row in rows.from_file(path):
                output.write(row)
            archive_files(path, "done")

    assert_error(cluster_sandbox.run(build_mapping_job(load, [Path(FILES[0])])).error, "output.still_open")
    # The run knows a `Path` argument at once, but other reads only from the worker's report.
    assert (
        cluster_sandbox.run(build_mapping_job(load, FILES[:1])).code == 2
    )  # so the file counts as not loaded
    assert (cluster_sandbox.folder / FILES[0]).exists()

import signal

import pytest
from prefect import flow, get_client
from prefect.exceptions import ObjectNotFound

from subjob import abort, current_context, job, return_code, rows, step
from subjob.cli.run import run_job
from subjob.flows.clean_up import clean_up
from tests.support.runs import list_runs, read_artifacts, read_journal_events


@job
def rejecting(name: str):
    step(name=name)(lambda: rows.reject({"id": 2}, "bad"))()
    with rows.to_file(current_context().settings.output_dir / f"rejected_mine_{name}.csv") as file:
        file.write(id=1)


@job
def parent(name: str):
    rejecting(name)


@pytest.fixture
def context(set_keys, tmp_path, monkeypatch):
    """A context of its own, because other tests' runs are on the same server."""
    monkeypatch.setattr("subjob.control.history.old_flow_runs.MAX_RUNS_READ", 1)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "dev.yaml").write_text("output_dir: output\n")
    return str(tmp_path / "dev.yaml")


def get_run_id(state):
    return state.state_details.flow_run_id


def has_flow_run(run):
    try:
        return bool(get_client(sync_client=True).read_flow_run(run))
    except ObjectNotFound:
        return False


def test_only_what_this_contexts_old_runs_wrote_is_removed(context, database, set_keys, tmp_path):
    set_keys({"connection.warehouse": database.url})
    old, _ = (get_run_id(parent(name, context=context, return_state=True)) for name in ("old", "edited"))
    rejecting("other")
    [edited] = tmp_path.glob("output/rejected_edited_*")
    edited.write_text("My notes")
    [removed] = tmp_path.glob("output/rejected_old_*")
    (tmp_path / "output/rejected_old_20200101_000000.csv").write_text("Mine")
    database.run_sql(
        "INSERT INTO etl_logs (job_name, run_date, context_name) VALUES ('talend', '2020-01-01', 'dev')"
    )
    files = set(tmp_path.glob("output/*"))

    inner = list_runs(flow="rejecting")[-1]["run_id"]

    clean_up(1, context=context)
    clean_up(0, dry_run=True, context=context)
    assert has_flow_run(old) and removed.exists() and len(list_runs()) == 5
    clean_up(0, context=context)

    assert files - set(tmp_path.glob("output/*")) == {removed}
    assert (has_flow_run(old), has_flow_run(inner), read_artifacts(old)) == (False, False, [])
    jobs = "SELECT DISTINCT job_name FROM {} ORDER BY 1"
    assert database.run_sql(jobs.format("etl_events")) == [("clean-up",), ("rejecting",)]
    assert database.run_sql(jobs.format("etl_logs")) == [("clean-up",), ("rejecting",), ("talend",)]


def test_it_keeps_what_a_resume_and_the_estimate_need(context, new_database, set_keys, tmp_path):
    set_keys({"connection.shop": new_database("sqlite").url})

    @step(checkpoint=True)
    def write() -> None:
        current_context().writer("shop", "sales")

    @job
    def nightly(fails: bool = False, writes: bool = True):
        if writes:
            write()
        if fails:
            abort("No.")

    foreign = get_run_id(flow(lambda: None)(return_state=True))
    calls = [(True, True), (True, True), (False, True), (False, False), (False, False)]
    ids = [get_run_id(nightly(*call, context=context, return_state=True)) for call in calls]
    [file] = tmp_path.glob("output/etl_events_*.jsonl")
    file.rename(file.with_name("etl_events_20200101.jsonl"))
    foreign_file = file.with_name("etl_events_20200102.jsonl")
    foreign_file.write_text('{"mine": 1}\n')

    assert return_code(clean_up(0, context=context, return_state=True)) == 0

    assert [has_flow_run(item) for item in (foreign, *ids)] == [True, False, True, True, False, True]
    events = read_journal_events(tmp_path / "output")
    assert {item["root_id"] for item in events if item.get("job_name") == "nightly"} == {str(ids[1])}
    assert foreign_file.read_text() == '{"mine": 1}\n'
    assert run_job(nightly, {"fails": True}, context, resume=True) == 12  # it sees the later write


def test_a_negative_age_is_refused(context):
    assert return_code(clean_up(-1, context=context, return_state=True)) == 11

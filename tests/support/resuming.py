"""Resuming a sandbox's run, as `--resume` and the UI's Retry do: the same flow run gets another attempt."""

from unittest.mock import patch

from prefect import get_client

from subjob import abort
from subjob.control import is_resumed
from subjob.control.recording import write_labels
from subjob.prefect_internals import run_flow_in_process
from subjob.testing import sandbox as sandbox_module


def fail_first_attempt():
    if not is_resumed():
        abort("The first attempt fails here.")


def read_flow_run(result):
    return get_client(sync_client=True).read_flow_run(result._job.id)


def resume_run(sandbox, job, result, other_results=(), **parameters):
    """The in-memory API can't search for runs, so `other_results` names those that ran in between."""
    flow_run, other_runs = read_flow_run(result), [read_flow_run(other) for other in other_results]
    with (
        patch.object(
            sandbox_module,
            "run_flow_in_process",
            lambda job, _, arguments: run_flow_in_process(job, flow_run, arguments),
        ),
        patch.object(write_labels, "_read_runs_since", lambda since: other_runs),
    ):
        return sandbox.run(job, **parameters)


def read_ids(sandbox, table="facts"):
    return [row["id"] for row in sandbox.table("shop", table, "id")]

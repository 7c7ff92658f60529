"""Reading what a run stored on the Prefect server and in its journal."""

import json
from contextlib import redirect_stdout
from io import StringIO

from prefect import get_client
from prefect.client.schemas.filters import (
    ArtifactFilter,
    ArtifactFilterFlowRunId,
    FlowFilter,
    FlowFilterName,
)
from prefect.client.schemas.sorting import FlowRunSort

from subjob.cli.runs import runs
from subjob.control.outcomes import parse_failure


def read_last_run(flow_name):
    flows = FlowFilter(name=FlowFilterName(any_=[flow_name]))
    client = get_client(sync_client=True)
    return client.read_flow_runs(flow_filter=flows, sort=FlowRunSort.START_TIME_DESC, limit=1)[0]


def read_artifacts(run_id):
    artifact_filter = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[run_id]))
    return get_client(sync_client=True).read_artifacts(artifact_filter=artifact_filter)


def read_journal_events(output_dir):
    files = sorted(output_dir.glob("etl_events_*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def list_runs(*run, **options):
    """Return what `subjob runs --json` prints, with the keys that `set_keys` has set."""
    with redirect_stdout(StringIO()) as output:
        runs(*run, **{"context": "none"} | options, as_json=True)
    return json.loads(output.getvalue())


def read_error_id(state):
    return parse_failure(state, "").error_id


def get_mail_body(message):
    return message.get_body().get_content().replace("\r\n", "\n")

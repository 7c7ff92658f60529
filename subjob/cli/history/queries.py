"""What `subjob runs RUN` and `subjob runs --trend` show."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice

from subjob.control.history.events import JournalReader, Substring
from subjob.control.history.runs import PastRun, iter_past_runs, read_run_events, summarize_run
from subjob.control.history.steps import PastStep, list_run_steps
from subjob.control.history.trend import COMPARED_RUNS, describe_anomalies
from subjob.projects.catalogue import normalize_job_name

MAX_TREND_RUNS = 10_000  # of all jobs together


@dataclass
class RunDetails(PastRun):
    steps: list[PastStep] = field(default_factory=list)
    resume_command: str | None = None


@dataclass
class TrendPoint(PastRun):
    unusual: list[str] = field(default_factory=list)


def resolve_job_name(journal: JournalReader, requested: str) -> str:
    """Return the name in the journal. As in `subjob run`, load_file matches load-file."""
    normalized = normalize_job_name(requested)
    name_filter = Substring(normalized.split("-")[0])
    events = journal.iter_events({"kind": "end", "step_name": None, "job_name": name_filter})
    names = (event.job_name for event in events)
    return next((name for name in names if normalize_job_name(name) == normalized), requested)


def read_run_details(journal: JournalReader, name: str) -> RunDetails:
    events = read_run_events(journal, name)
    run = summarize_run(events[0].root_id, events)
    commands = [event.message for event in events if event.kind == "resume"]
    can_resume = commands and run.has_failed and not run.dry_run
    return RunDetails(
        **vars(run), steps=list_run_steps(run, events), resume_command=commands[-1] if can_resume else None
    )


def read_trend(journal: JournalReader, flow: str | None, limit: int) -> list[TrendPoint]:
    """Return each job's latest runs, oldest first, without dry runs."""
    run_limit = limit + 2 * COMPARED_RUNS  # the oldest one that is shown needs earlier ones too
    by_job: dict[tuple[str, str], list[PastRun]] = defaultdict(list)
    for run in islice(iter_past_runs(journal, flow), max(MAX_TREND_RUNS, run_limit)):
        if not run.dry_run and len(by_job[run.flow, run.context]) < run_limit:
            by_job[run.flow, run.context].append(run)
    points = []
    for job in sorted(by_job):
        runs = sorted(by_job[job], key=lambda run: run.started)
        for index, run in list(enumerate(runs))[-limit:]:
            points.append(TrendPoint(**vars(run), unusual=describe_anomalies(run, runs[:index])))
    return points

"""A converted job keeps its state in memory, and writes as the old tool did."""

from typing import Any

from subjob.control.flow_runs import add_record
from subjob.errors import UsageError


def refuse_dry_run_and_resume(call: Any, tool: str) -> None:
    """A resumed run could not tell which rows and calls to skip. `call` is the scope of a job or a step."""
    call.run.recorder.replays_retries = False  # a job that a loop calls again starts from its first step
    if call.is_dry:
        raise UsageError(
            f"{call.name} follows {tool}'s rules, which have no dry run.",
            "Try it with a context that has other connections and folders.",
        )
    if not add_record(call.run.flow_run.id, f"{tool.lower()}-{call.key}", "true") and call.run.attempt > 1:
        raise UsageError(
            f"{call.name} follows {tool}'s rules, so it can't be resumed: it could repeat or skip rows.",
            "Check what the failed run has written, and start a new run.",
        )

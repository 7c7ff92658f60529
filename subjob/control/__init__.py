"""Run control: what makes a Prefect flow a job and a task a step."""

from subjob.control.context import Context
from subjob.control.jobs import Job, job
from subjob.control.monitoring.progress_meter import progress
from subjob.control.outcomes import return_code
from subjob.control.reporting import (
    abort,
    count,
    current_context,
    is_resumed,
    note_business_date,
    note_change,
    note_file,
    note_read,
    report,
    report_picture,
    report_text,
    wait,
    warn,
)
from subjob.control.steps import Step, step

__all__ = [
    "Context",
    "Job",
    "Step",
    "abort",
    "count",
    "current_context",
    "is_resumed",
    "job",
    "note_business_date",
    "note_change",
    "note_file",
    "note_read",
    "progress",
    "report",
    "report_picture",
    "report_text",
    "return_code",
    "step",
    "wait",
    "warn",
]

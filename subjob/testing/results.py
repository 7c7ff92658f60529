"""What a test gets back from a run."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect import State

from subjob.control.outcomes import Notice
from subjob.control.scopes import CallScope
from subjob.testing.mailbox import Mail


@dataclass(frozen=True)
class Result:
    code: int
    message: str  # of the error, or else of the worst warning
    value: Any  # what the job or the step returned
    error: BaseException | None = field(repr=False)
    counts: dict[str, int]  # as in etl_logs, so without those of child jobs
    warnings: list[Notice]
    rejects: list[dict[str, str]] = field(repr=False)  # the rows of its reject files
    failed_checks: list[dict[str, str]] = field(repr=False)  # the rows that failed a check
    mails: list[Mail] = field(repr=False)  # including alerts
    files: list[Path] = field(repr=False)  # those that it reported as written
    reports: dict[str, list[dict[str, Any]] | str] = field(repr=False)  # the parts of its summary, by title
    steps: list[str] = field(repr=False)  # the steps and child jobs that it called, at any depth
    _job: CallScope = field(repr=False, compare=False)

    def counts_of(self, name: str) -> dict[str, int]:
        """The counts of one step or child job, added up over its calls."""
        if name not in self.steps:
            raise LookupError(f"The run has no step {name}. Its steps are: {', '.join(self.steps)}.")
        totals: Counter[str] = Counter()
        for scope in self._job.walk():
            if scope.name == name and scope.parent:
                totals.update(scope.get_job_counts())
        return dict(totals)


def build_result(job: CallScope, state: State[Any], mails: list[Mail]) -> Result:
    outcome, worst = state.result(raise_on_failure=False), job.get_worst_notice()
    files = list(dict.fromkeys(job.run.files_written))
    return Result(
        code=job.code,
        message=worst.message if worst else "",
        value=None if job.failure else outcome,
        error=job.error or (outcome if job.failure and isinstance(outcome, BaseException) else None),
        counts=job.get_job_counts(),
        warnings=job.collect_warnings(),
        rejects=list(_read_csv_rows(files, "rejected_*.csv")),
        failed_checks=list(_read_csv_rows(files, "failed_checks_*.csv")),
        mails=mails,
        files=files,
        reports={section.title: section.body for scope in job.walk() for section in scope.sections},
        steps=[scope.name for scope in job.walk() if scope.parent],
        _job=job,
    )


def _read_csv_rows(files: list[Path], pattern: str) -> Iterator[dict[str, str]]:
    for path in files:
        if path.match(pattern):
            with path.open(encoding="utf-8-sig", newline="") as file:
                yield from csv.DictReader(file)

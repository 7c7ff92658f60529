"""Which runs are unusual for their job: they took much more or less time, or had many more or fewer rows."""

from collections.abc import Sequence
from statistics import median

from subjob.control.history.runs import PastRun

COMPARED_RUNS, MIN_COMPARED_RUNS = 10, 3
ANOMALY_FACTOR = 2
MIN_SECONDS, MIN_ROWS = 5, 10  # a smaller difference is never unusual
_COUNTS = ("input", "output", "rejected")


def describe_anomalies(run: PastRun, earlier: Sequence[PastRun]) -> list[str]:
    """Compare the run with the median of its job's last successful runs. `earlier` is oldest first."""
    baseline = [other for other in earlier if _has_succeeded(other) and other.attempt == 1][-COMPARED_RUNS:]
    if not _has_succeeded(run) or len(baseline) < MIN_COMPARED_RUNS:
        return []
    reasons = []
    seconds = median(other.seconds or 0 for other in baseline)
    if run.attempt == 1 and _is_outlier(run.seconds or 0, seconds, MIN_SECONDS):  # a resumed run skips work
        reasons.append(f"{run.seconds:,.0f} s, usually {seconds:,.0f}")
    for name in _COUNTS:
        rows, median_rows = run.counts.get(name, 0), median(other.counts.get(name, 0) for other in baseline)
        if _is_outlier(rows, median_rows, MIN_ROWS):
            reasons.append(f"{name} {rows:,}, usually {median_rows:,.0f}")
    return reasons


def _has_succeeded(run: PastRun) -> bool:
    return run.status in ("success", "warning")


def _is_outlier(value: float, median_value: float, min_difference: float) -> bool:
    low, high = sorted((value, median_value))
    return high - low >= min_difference and high >= ANOMALY_FACTOR * low

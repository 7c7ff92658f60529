"""A subprocess that monitors a run's process, and reports the run immediately if it is killed."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def run_watchdog(overrides: Mapping[str, str]) -> Iterator[None]:
    """The overrides go through a pipe, because the alert may need their passwords."""
    watchdog = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert watchdog.stdin
    watchdog.stdin.write(json.dumps(overrides).encode())
    watchdog.stdin.flush()
    try:
        yield
    finally:
        watchdog.kill()
        watchdog.communicate()


if __name__ == "__main__":
    overrides = json.load(sys.stdin)  # returns when the run's process has exited

    from subjob.control.monitoring.orphans import report_killed_runs

    report_killed_runs(overrides)

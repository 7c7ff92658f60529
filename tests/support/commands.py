"""The `run_subjob` command, as a real process."""

import os
import subprocess
import sys


def start_subjob(*arguments, keys=None, env=None, **options):
    """Start `subjob ARGUMENTS`, with context keys as overrides; stderr is merged into stdout."""
    overrides = [f"--context_param={key}={value}" for key, value in (keys or {}).items()]
    return subprocess.Popen(
        [sys.executable, "-m", "subjob", *map(str, arguments), *overrides],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"COLUMNS": "200"} | (env or {}),
        **options,
    )


def run_subjob(*arguments, code=0, **options):
    """Run `subjob ARGUMENTS`, check its exit code and return what it printed."""
    process = start_subjob(*arguments, **options)
    output, _ = process.communicate()
    assert process.returncode == code, f"exit code {process.returncode}, not {code}:\n{output}"
    return output

"""Timing whole processes, and printing the results."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from tests.support.servers import NO_TELEMETRY

SUBJOB = [sys.executable, "-m", "subjob"]
DLT_SETTINGS = {"RUNTIME__DLTHUB_TELEMETRY": "false"}

# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime, file=open(sys.argv[1], "w"), flush=True)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of its largest process
    output: str


def measure(command, env=None, **options):
    """Run a command (a list, or text for bash) to its end. It must succeed."""
    command = ["bash", "-o", "pipefail", "-c", command] if isinstance(command, str) else command
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, usage.name, *map(str, command)],
            env=os.environ | NO_TELEMETRY | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            raise RuntimeError(f"{command[0]} exited with {process.returncode}:\n{process.stdout[-5000:]}")
        peak, cpu_seconds = usage.read().split()
    megabytes = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
    return Measurement(seconds, float(cpu_seconds), megabytes, process.stdout)


def install_peer(directory, packages):
    """Give a peer's packages a virtual environment of their own, and return its Python."""
    python = directory / "bin/python"
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, directory], check=True)
    subprocess.run(
        ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", python, *packages], check=True
    )
    return python


def print_table(rows):
    """A list of dicts, as Markdown."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n", flush=True)


def describe_machine():
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GB, Python {platform.python_version()}"
    )

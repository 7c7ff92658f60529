"""How long commands take with no Prefect server, and the floor: `python -m benchmarks.commands`."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import SUBJOB, describe_machine, measure, print_table
from subjob.projects.scaffold import create_example_project

COMMANDS = {
    "context save dev --set timezone=UTC": None,
    "context show dev": 2.5,
    "context list": 2.5,
    "context show contexts/dev.yaml": 2.5,
    "context check contexts/dev.yaml": 2.5,
    "run load-orders --context contexts/dev.yaml": None,
    "run": 0.5,
}


def build_row(label, runs, target=None):
    best = min(runs, key=lambda run: run.seconds)
    figures = {"Seconds": f"{best.seconds:.2f}", "Its own CPU seconds": f"{best.cpu_seconds:.2f}"}
    return {"Command": label, **figures, "Target": f"{target} s" if target else ""}


def iter_command_rows(directory, runs):
    create_example_project(directory)
    # The server ends by itself when its directory is removed.
    environment = {
        "PREFECT_API_URL": "",
        "PREFECT_HOME": str(directory / "home"),
        "SUBJOB_SERVER_IDLE_SECONDS": "60",
    }

    def run(command, times=runs, **settings):
        return [measure(command, environment | settings, cwd=directory) for _ in range(times)]

    listing, unshared = [*SUBJOB, "context", "list"], {"SUBJOB_SERVER_IDLE_SECONDS": "0"}
    yield build_row("The first command ever, which creates Prefect's database", run(listing, 1, **unshared))
    yield build_row("The first command after some idle minutes", run(listing, 1))
    for command, target in COMMANDS.items():
        yield build_row(f"`subjob {command}`", run([*SUBJOB, *command.split()]), target)
    yield build_row(
        "The floor: importing Prefect's client", run([sys.executable, "-c", "from prefect import get_client"])
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    print(describe_machine(), end="\n\n")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        print_table(list(iter_command_rows(Path(directory), parser.parse_args().runs)))

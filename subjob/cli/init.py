import shlex
from pathlib import Path

from subjob.projects.scaffold import create_example_project


def init(directory: Path, /) -> None:
    """Start a project: a context, an example job, its test and prefect.yaml. No file is overwritten.

    Args:
        directory: The project's directory. It is created if it is missing.
    """
    for path in create_example_project(directory):
        print(f"Created {path}")
    commands = [f"cd {shlex.quote(str(directory))}", "subjob run load-orders --context contexts/dev.yaml"]
    print("\nTry it:", *commands, "pytest", sep="\n  ")

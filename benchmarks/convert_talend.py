"""The Talend part of convert.py: how many jobs are converted whole, and which of those run.

A job runs in a scratch directory, on a copy of the data. One that could reach anything else is not run.
"""

import argparse
import importlib
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from xml.sax.saxutils import quoteattr

from subjob.convert.model import Job, Project
from subjob.convert.options import MAX_FILE_BYTES
from subjob.convert.projects import read_project
from subjob.convert.saving import save
from subjob.convert.talend.items import Items
from subjob.testing import Sandbox

USES_A_DATABASE = re.compile(r"talend\.(read_query|write_table|execute|begin|commit|rollback)")
# It calls a service, takes paths from elsewhere, names a place outside its directory, or may not end.
MAY_LEAVE = re.compile(
    r"call_rest|load_variable|os\.environ|\.\.[/\\]|(?<![\w)] )\(\s*\"/|while |(?i:outfile|infile)"
)
XPATHS = re.compile(r'\[\s*(?:"[^"]*",?\s*)+\]')  # a list of texts, where ../ names no directory
OUTSIDE = re.compile(r"[/\\~]|[A-Za-z]:|.*\.\.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", action="store_true", help="run the Talend jobs that are converted whole")
    parser.add_argument(
        "--data",
        action="append",
        default=[],
        metavar="OLD=FOLDER",
        help="copy FOLDER to stand for the jobs' path OLD",
    )
    parser.add_argument("--database", help="the URL of a scratch database, which stands for every connection")


def copy_jobs(directory: Path, source: Path, count: int) -> None:
    """The project's routines, and its jobs over and over. Each copy calls its own jobs."""
    items = Items(directory)
    (routines := source / "code/routines").mkdir(parents=True)
    for name, item in items.routines.items():
        (routines / f"{name}_0.1.item").write_bytes(item.read(MAX_FILE_BYTES))
    for number in range(count):
        copy, index = divmod(number, len(items.jobs))
        item, text = items.jobs[index], items.jobs[index].read(MAX_FILE_BYTES)
        for called in filter(None, (job.id for job in items.jobs)):
            text = text.replace(called.encode(), f"{called}-{copy}".encode())
        (path := source / f"process/copy{copy}/job{index}_0.1.item").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
        attributes = f"id={quoteattr(f'{item.id or index}-{copy}')} label={quoteattr(item.name)}"
        path.with_suffix(".properties").write_text(f"<item><Property {attributes}/></item>", encoding="utf-8")


def _read_code(job: Job, out: Path) -> str:
    return (out / job.path).read_text() + "".join(_read_code(callee, out) for callee in job.calls)


def _build_scratch_variables(project: Project, scratch: Path, data: list[str]) -> dict[str, str]:
    """Each variable that holds a path, moved into the scratch directory."""

    def relocate(path: str) -> str:
        return str(
            scratch / "data" / re.sub(r"[:~]|\.\.", "", path).replace("\\", "/").strip("/")
        ) + "/" * path.endswith("/")

    for old, _, directory in (mapping.partition("=") for mapping in data):
        shutil.copytree(directory, relocate(old), dirs_exist_ok=True)
    variables = project.contexts["default"].get("var", {})
    return {name: relocate(value) for name, value in variables.items() if OUTSIDE.match(value)}


def _run(job: Job, project: Project, scratch: Path, arguments: argparse.Namespace) -> tuple[str, str]:
    code = _read_code(job, out := scratch / "out")
    if MAY_LEAVE.search(XPATHS.sub("", code)) or (USES_A_DATABASE.search(code) and not arguments.database):
        return "not run", ""
    run_directory = scratch / "runs" / job.function
    run_directory.mkdir(parents=True)
    tempfile.tempdir = str(run_directory)
    with (
        chdir(out),
        Sandbox(run_directory) as sandbox,
        (run_directory / "printed.txt").open("w") as printed,
        redirect_stdout(printed),
    ):
        sandbox.load_context("contexts/default.yaml")
        sandbox.set_variables(**_build_scratch_variables(project, run_directory, arguments.data))
        for name in project.contexts["default"].get("connection", {}) if arguments.database else ():
            sandbox.add_connection(name, arguments.database)
        module = importlib.import_module(job.module)
        vars(module)["time"] = SimpleNamespace(sleep=lambda seconds: None)  # tSleep changes no result
        result = sandbox.run(getattr(module, job.function))
    tempfile.tempdir = None
    return f"ended with code {result.code}", result.message


def measure(
    directory: Path, scratch: Path, arguments: argparse.Namespace, totals: Counter[str], left: Counter[str]
) -> None:
    started = time.process_time()
    save(project := read_project(directory, out := scratch / "out"), out)
    print(f"{len(project.jobs)} Talend jobs took {time.process_time() - started:.1f} s in Python.")
    sys.path.insert(0, str(out))
    for job in project.jobs:
        totals.update({"Talend jobs": 1, "Talend jobs whole": not job.todos})
        totals["Talend jobs that the converter failed on"] += any(
            todo.reason.startswith("the converter ") for todo in job.todos
        )
        left.update({f"{todo.kind}: {todo.reason}" for todo in job.todos})
        if arguments.run and not job.todos and re.search(arguments.only, job.name):
            outcome, message = _run(job, project, scratch, arguments)
            totals[f"Talend jobs {outcome}"] += 1
            if message or outcome == "not run":
                print(f"{job.name}: {outcome}. {message[:400]}")
    print(f"{totals['Talend jobs whole'] / totals['Talend jobs']:.0%} of the jobs are converted whole.")

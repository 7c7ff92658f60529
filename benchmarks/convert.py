"""Measures `subjob convert` on Hop and Talend projects: how much is converted whole, and how much of it runs.

    python benchmarks/convert.py FOLDER [--tests] [--workflows] [--speed] [--keep DIR]
    python benchmarks/convert.py TALEND_PROJECT [--speed] [--run] [--data OLD=FOLDER] [--database URL]

Every directory under FOLDER with a project-config.json is a project, and so is each `samples` directory.
Tests run on a copy of the project. A job that could reach outside that copy is not run.
"""

import argparse
import importlib
import json
import logging
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import convert_talend
import pytest

from subjob.convert.model import Job, Project
from subjob.convert.projects import read_project
from subjob.convert.saving import save
from subjob.errors import InputError
from subjob.testing import Sandbox

# Suites whose subject is an outside service or engine.
NEED_SERVICES = re.compile(
    "azure|beam.*|cassandra|cratedb|dbt|flink|ftp|gcp|hop_server|http|iceberg|kafka|lakehouse|ldap|load-balance|"
    "mail|minio|monetdb|mongo|mssql|neo4j|odata|openbao|openlineage|opensearch|oracle|redis|sftp|snmp|spark.*|"
    "ssh|vault|vertica"
)
# Generated code that runs a program, opens a connection, or names a place outside the project.
MAY_LEAVE_ITS_DIRECTORY = re.compile(
    r"send_mail|run_shell|user\.(home|dir)|\.\./|\w://(?!{file})|[\"']/(tmp|home|etc|opt|var|usr|root|mnt)|"
    r"hop\.(from_query|run_sql|TableOutput|\w+_table|querying|count_rows|check_connection|truncate)"
)
MAY_NOT_END = re.compile(r"time\.sleep|wait_for_file|while ")


def find_projects(directory: Path) -> list[Path]:
    homes = {path.parent for path in directory.rglob("project-config.json")}
    homes |= {path for path in directory.rglob("samples") if path.is_dir() and path.parent.name == "main"}
    homes -= {parent for home in homes for parent in home.parents}
    return sorted(home for home in homes or {directory} if not NEED_SERVICES.fullmatch(home.name))


def is_safe(job: Job, out: Path, project: Project) -> bool:
    text, variables = (out / job.path).read_text(), next(iter(project.contexts.values()))["var"]
    text = re.sub(r'\bpath="[^"]*"', "", text)  # an XPath or a JSON path
    outside = (name for name, value in variables.items() if re.match(r"/|.*(\.\.|:)", value))
    if MAY_LEAVE_ITS_DIRECTORY.search(text) or any(
        f"{{{name}}}" in text for name in outside if name != "PROJECT_HOME"
    ):
        return False
    return not MAY_NOT_END.search(text) and all(is_safe(callee, out, project) for callee in job.calls)


def has_file_access(job: Job, out: Path) -> bool:
    match = re.search(r"hop\.(path|\w*files\w*)\(", (out / job.path).read_text())
    return bool(match) or any(has_file_access(callee, out) for callee in job.calls)


@contextmanager
def create_sandbox(jobs: list[Job], out: Path) -> Iterator[Sandbox]:
    """Jobs that use files get their own ${java.io.tmpdir}. The others may only print its usual name."""
    tempfile.tempdir = str(out.parent / "tmp") if any(has_file_access(job, out) for job in jobs) else None
    try:
        with chdir(out), Sandbox() as sandbox, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            yield sandbox
    finally:
        tempfile.tempdir = None


def read_check(test: Path, out: Path) -> str:
    """A test that a workflow runs too has its checks in a module among the jobs."""
    module = out / "jobs/unit_tests" / test.name.removeprefix("test_")
    return module.read_text() if module.exists() else ""


def run_workflow(job: Job, out: Path, project: Project) -> tuple[str, str]:
    if job.todos or not is_safe(job, out, project):
        return "partial" if job.todos else "not run", ""
    with create_sandbox([job], out) as sandbox:
        sandbox.load_context(f"contexts/{next(iter(project.contexts))}.yaml")
        result = sandbox.run(getattr(importlib.import_module(job.module), job.function))
    return "passed" if result.code < 10 else "failed", result.message


def run_test(path: Path, out: Path, project: Project) -> tuple[str, str]:
    """The outcome, and its reason. Each test is one function that takes a sandbox."""
    text = path.read_text()
    if skip := re.search(r"^    pytest.skip\(\s*(.*)", text, re.MULTILINE):
        return "skipped", skip[1]
    jobs = [job for job in project.jobs if f"from {job.module} import" in text + read_check(path, out)]
    if not all(is_safe(job, out, project) for job in jobs):
        return "not run", "it could leave its directory"
    names = {"__file__": str(path), "__name__": path.stem}
    with create_sandbox(jobs, out) as sandbox:
        try:
            exec(compile(text, str(path), "exec"), names)
            names[path.stem](sandbox)
        except pytest.skip.Exception as skip:
            return "skipped", str(skip)
        except Exception as error:
            return "failed", f"{type(error).__name__}: {error}"
    return "passed", ""


def check_failure_on_changed_data(path: Path, out: Path, project: Project) -> bool:
    """Whether the test fails when one value of its golden data is changed, or a row is added to none."""
    golden = (
        out
        / "tests/datasets"
        / re.findall(r'DATA\s*/ "([^"]+)"', path.read_text() + read_check(path, out))[-1]
    )
    saved = golden.read_bytes()
    header, _, rest = saved.partition(b"\n")
    first, _, rest = rest.partition(b"\n")
    changed = re.sub(rb"[0-9A-Za-z](?=\W*(,|$))", lambda match: b"2" if match[0] == b"1" else b"1", first)
    golden.write_bytes(b"\n".join([header, changed if changed != first else first + b"\n1", rest]))
    try:
        return run_test(path, out, project)[0] == "failed"
    finally:
        golden.write_bytes(saved)


def measure(
    home: Path, scratch: Path, arguments: argparse.Namespace, totals: Counter[str], left: Counter[str]
) -> None:
    source, out = shutil.copytree(home, scratch / "source"), scratch / "out"
    try:
        project = read_project(source, out)
    except InputError:
        return
    save(project, out)
    for job in project.jobs:
        kind = "pipelines" if job.source.endswith(".hpl") else "workflows"
        reasons = {f"{todo.kind}: {todo.reason}" for todo in job.todos if todo.kind != "call"}
        totals.update({kind: 1, f"{kind} whole": not job.todos, f"{kind} whole but for calls": not reasons})
        left.update(reasons)
    for name in [name for name in sys.modules if name.partition(".")[0] == "jobs"]:
        del sys.modules[name]
    sys.path.insert(0, str(out))
    importlib.invalidate_caches()
    (scratch / "tmp").mkdir()
    for job in project.jobs if arguments.workflows else ():
        if re.fullmatch(r"main.*\.hwf", job.source) and re.search(
            arguments.only, job.source
        ):  # Hop's own rule
            outcome, reason = run_workflow(job, out, project)
            totals[f"self-checking workflows {outcome}"] += 1
            if outcome == "failed":
                print(f"{home.name}/{job.source}: failed. {reason[:300]}")
    for path in sorted(out.glob("tests/test_*.py")) if arguments.tests else ():
        text = path.read_text() + read_check(path, out)
        if re.search(arguments.only, path.name) and ("test.check(" in text or "is not ready" in text):
            outcome, reason = run_test(path, out, project)
            totals[f"golden tests {outcome}"] += 1
            if outcome == "passed" and arguments.change:
                outcome = (
                    outcome if check_failure_on_changed_data(path, out, project) else "passed on changed data"
                )
                totals["golden tests that fail on changed data"] += outcome == "passed"
            if outcome not in ("passed", "skipped"):
                print(f"{home.name}/{path.name}: {outcome}. {reason[:300]}")
    sys.path.remove(str(out))


def copy_jobs(directory: Path, source: Path, count: int) -> None:
    files = sorted([*directory.rglob("*.hpl"), *directory.rglob("*.hwf")])
    for number in range(count):
        file = files[number * len(files) // count]
        shutil.copy(file, source / f"{file.stem}-{number}{file.suffix}")


def measure_speed(directory: Path, scratch: Path, is_talend: bool) -> None:
    (source := scratch / "many").mkdir()
    (convert_talend.copy_jobs if is_talend else copy_jobs)(directory, source, 1_000)
    started, used = time.perf_counter(), time.process_time()
    save(project := read_project(source, scratch / "many-out"), scratch / "many-out")
    seconds, used = time.perf_counter() - started, time.process_time() - used
    converted_count = sum(not job.todos for job in project.jobs)
    print(
        f"{len(project.jobs):,} jobs, {converted_count} converted: {seconds:.1f} s ({used:.1f} s in Python)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--tests", action="store_true", help="run the golden-data tests")
    parser.add_argument("--workflows", action="store_true", help="run the workflows that check themselves")
    parser.add_argument("--change", action="store_true", help="run each that passes again, on changed data")
    parser.add_argument("--only", default="", help="only the tests whose names match this")
    parser.add_argument("--speed", action="store_true", help="also time the conversion of 1,000 jobs")
    parser.add_argument("--keep", type=Path, help="a new directory that keeps the converted projects")
    parser.add_argument("--verbose", action="store_true")
    convert_talend.add_arguments(parser)
    logging.disable()
    arguments, totals, left = parser.parse_args(), Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.keep or Path(temporary)).absolute()
        if is_talend := any(arguments.directory.rglob("*.item")):
            convert_talend.measure_columns(arguments.directory, scratch, arguments, totals, left)
        for home in [] if is_talend else find_projects(arguments.directory):
            name = "-".join(home.relative_to(arguments.directory).parts) or home.name
            measure(home, scratch / name, arguments, totals, left)
        if arguments.speed:
            measure_speed(arguments.directory, scratch, is_talend)
    for reason, jobs in left.most_common(150 if arguments.verbose else 15):
        print(f"{jobs:5} {reason}")
    print(json.dumps(dict(sorted(totals.items())), indent=2))


if __name__ == "__main__":
    main()

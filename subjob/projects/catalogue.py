"""Finding a job: by its name among the project's and the built-in ones, or as `path/to/file.py:name`."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from subjob import flows
from subjob.errors import UsageError, suggest_name
from subjob.projects.discovery import (
    JOBS_DIRECTORY,
    JobDefinition,
    find_project_directory,
    find_project_jobs,
    parse_job_definitions,
)

if TYPE_CHECKING:
    from subjob.control import Job


def list_built_in_jobs() -> list[JobDefinition]:
    paths = (Path(flows.__path__[0], f"{name.replace('-', '_')}.py") for name in flows.list_flow_names())
    return [job for path in paths for job in parse_job_definitions(path.read_bytes(), path)]


def is_file_target(target: str) -> bool:
    return target.endswith(".py") or ".py:" in target


def find_job(target: str) -> Job[..., Any]:
    path, name = locate_job(target)
    if path is None:
        return load_built_in_job(name)
    jobs = load_jobs(path)
    if not name and len(jobs) == 1:
        return next(iter(jobs.values()))
    if name.replace("-", "_") not in jobs:
        hint = suggest_name(name, jobs) if jobs else "Mark a function in it with @job."
        cause = f"{path} has no job {name}." if name else f"Name a job, as {path}:NAME."
        raise UsageError(cause, hint, id="job.not_found", path=path)
    return jobs[name.replace("-", "_")]


def load_built_in_job(name: str) -> Job[..., Any]:
    name = name.replace("-", "_")
    job: Job[..., Any] = getattr(importlib.import_module(f"subjob.flows.{name}"), name)
    return job


def load_jobs(path: Path) -> dict[str, Job[..., Any]]:
    """Import the file, and return its jobs by function name."""
    from subjob.control import Job

    with translate_import_errors(str(path)):
        module = _import_file(path.resolve())
    jobs = {name: member for name, member in vars(module).items() if isinstance(member, Job)}
    return {name: job for name, job in jobs.items() if job.__module__ == module.__name__}


@contextmanager
def translate_import_errors(entrypoint: str) -> Iterator[None]:
    """Raise a usage error with the cause and its traceback, if the job can't be imported in this block."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        from prefect.exceptions import ScriptError  # slow to import

        cause = error.user_exc if isinstance(error, ScriptError) else error
        # The frames before the first module's body belong to the import machinery.
        frames = dropwhile(lambda frame: frame.name != "<module>", traceback.extract_tb(cause.__traceback__))
        stack = "".join(traceback.format_list(list(frames)))
        raise UsageError(
            f"{entrypoint} can't be imported. {type(cause).__name__}: {cause}",
            f"Correct the job's code or install what it imports.\n{stack}".rstrip(),
            id="job.import_failed",
        ) from None


def locate_job(target: str) -> tuple[Path | None, str]:
    """Return the job's file, or None if it is built in, and its function's name. Nothing is imported.

    A project's job comes first, so that a new built-in flow never replaces it.
    """
    if is_file_target(target):
        stem, _, name = target.rpartition(".py")
        if not (path := Path(f"{stem}.py")).is_file():
            raise UsageError(f"There is no file {path}.", id="file.not_found", path=path)
        return path, name.removeprefix(":")
    project = find_project_directory()
    definitions, problems = find_project_jobs(project) if project else ([], [])
    matches = [job for job in definitions if normalize_job_name(job.name) == normalize_job_name(target)]
    if len(matches) > 1:
        locations = " and ".join(f"{job.path}:{job.function}" for job in matches)
        cause = f"{locations} have the same name."
        raise UsageError(cause, "Rename one, or give it @job(name=…).", id="job.duplicate_name")
    if matches:
        return matches[0].path, matches[0].function
    if normalize_job_name(target) in flows.list_flow_names():
        return None, normalize_job_name(target)
    names = [*(job.name for job in definitions), *flows.list_flow_names()]
    hint = f"{suggest_name(target, names)} A job outside a project is named as path/to/file.py:name."
    raise UsageError(
        f"There is no flow {target}.", "\n".join([hint, *map(str, problems)]), id="job.not_found"
    )


def normalize_job_name(name: str) -> str:
    return name.lower().replace("_", "-")


def _import_file(path: Path) -> ModuleType:
    """A project's file is imported in the package `jobs`, so that its modules can import each other."""
    project = find_project_directory(path.parent)
    if project and path.is_relative_to(project / JOBS_DIRECTORY):
        if str(project) not in sys.path:
            sys.path.insert(0, str(project))
        parts = path.relative_to(project).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    spec = importlib.util.spec_from_file_location(f"subjob_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # so that it can import the files beside it
    spec.loader.exec_module(module)
    return module

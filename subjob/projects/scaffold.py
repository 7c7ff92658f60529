"""Writing a new project's directory, for `subjob init` and for the converters."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from textwrap import indent
from typing import Any

import yaml

from subjob.errors import UsageError
from subjob.projects import templates
from subjob.projects.discovery import JOBS_DIRECTORY, PROJECT_FILE, JobDefinition, parse_job_definitions


def create_example_project(directory: Path) -> list[Path]:
    return create_project(directory, templates.EXAMPLE)


def create_project(
    directory: Path,
    files: Mapping[str, str | bytes],
    contexts: Mapping[str, Mapping[str, Any]] | None = None,
    schedules: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Path]:
    """Write the files, and whatever else a project needs. If one of them exists, nothing is written.

    Args:
        files: The contents by relative path, such as `jobs/load_orders.py`. They replace the default files.
        contexts: The keys of each context, which become contexts/NAME.yaml. Deployments use the first.
        schedules: By a job's name, its schedule as in prefect.yaml, such as `{"cron": "0 2 * * *"}`.
    """
    contexts = contexts or {"dev": {"output_dir": "../output"}}
    context = f"contexts/{next(iter(contexts))}.yaml"
    modules = (path for path in files if path.startswith(f"{JOBS_DIRECTORY}/") and path.endswith(".py"))
    jobs = [job for path in modules for job in parse_job_definitions(files[path], Path(path))]
    name, first_job = directory.resolve().name, jobs[0].name if jobs else "NAME"
    default_files = {
        "README.md": templates.README.format(name=name, job=first_job, context=context),
        PROJECT_FILE: _render_project_file(name, context, jobs, schedules or {}),
        f"{JOBS_DIRECTORY}/__init__.py": "",
        "pytest.ini": templates.PYTEST_INI,
        ".gitignore": templates.GITIGNORE,
    }
    for stem, keys in contexts.items():
        default_files[f"contexts/{stem}.yaml"] = templates.CONTEXT_HEADER + _dump_yaml(keys)
    # A repository that was just created often has these two, and they are not needed to run anything.
    for path in ("README.md", ".gitignore"):
        if (directory / path).exists():
            del default_files[path]
    return _write_new_files(directory, {**default_files, **files})


def _render_project_file(
    name: str, context: str, jobs: Iterable[JobDefinition], schedules: Mapping[str, Mapping[str, Any]]
) -> str:
    text = templates.PROJECT_FILE.format(
        name=_dump_yaml({"name": name}), context=_dump_yaml({"context": context}).strip()
    )
    for job in jobs:
        entry: dict[str, Any] = {"name": job.name, "entrypoint": f"{job.path.as_posix()}:{job.function}"}
        if job.name in schedules:
            entry["schedules"] = [dict(schedules[job.name])]
        text += "  - <<: *usual\n" + indent(_dump_yaml(entry), "    ")
    return text


def _dump_yaml(values: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True, width=1_000) if values else ""


def _write_new_files(directory: Path, files: Mapping[str, str | bytes]) -> list[Path]:
    for path in map(PurePosixPath, files):
        if path.is_absolute() or ".." in path.parts:
            raise UsageError(
                f"{path} would be outside the project's directory.", id="project.unsafe_path", path=path
            )
    if existing := [path for path in files if (directory / path).exists() or (directory / path).is_symlink()]:
        cause = f"{directory} already has {', '.join(existing[:5])}."
        remedy = "Choose a new or empty directory."
        raise UsageError(cause, remedy, id="file.exists", path=directory / existing[0])
    written: list[Path] = []
    try:
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with (directory / name).open("xb") as file:
                written.append(directory / name)
                file.write(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        for created in written:
            created.unlink()
        cause = f"{error.filename or directory} can't be written: {error.strerror}."
        raise UsageError(cause, "Choose another directory.", id="file.unwritable", path=directory) from None
    return sorted(written)

"""Finding a project's directory and its jobs. The source is parsed, not imported, which is fast and safe."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from subjob.errors import UsageError

PROJECT_FILE, JOBS_DIRECTORY = "prefect.yaml", "jobs"


@dataclass(frozen=True)
class JobDefinition:
    """A function that is marked with @job."""

    name: str  # of its flow
    path: Path
    function: str
    summary: str


def find_project_directory(start: Path | None = None) -> Path | None:
    """Return the nearest directory with prefect.yaml and jobs/, from `start` upwards."""
    start = (start or Path()).resolve()
    for directory in (start, *start.parents):
        if (directory / PROJECT_FILE).is_file() and (directory / JOBS_DIRECTORY).is_dir():
            return directory
    return None


def find_project_jobs(project: Path) -> tuple[list[JobDefinition], list[UsageError]]:
    """Return the jobs under jobs/, and an error for each unreadable file, which affects no other job."""
    jobs: list[JobDefinition] = []
    problems = []
    for path in sorted((project / JOBS_DIRECTORY).rglob("*.py")):
        if any(part.startswith(".") for part in path.relative_to(project).parts):
            continue
        try:
            jobs += parse_job_definitions(path.read_bytes(), path)
        except (SyntaxError, ValueError, OSError) as error:
            problems.append(UsageError(f"{path} can't be read: {error}.", id="file.unreadable", path=path))
    return jobs, problems


def parse_job_definitions(source: str | bytes, path: Path) -> Iterator[JobDefinition]:
    functions = (node for node in ast.parse(source, path.name).body if isinstance(node, ast.FunctionDef))
    for node in functions:
        for decorator in node.decorator_list:
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            if ast.unparse(call.func) in ("job", "subjob.job"):
                options = {
                    keyword.arg: str(keyword.value.value)
                    for keyword in call.keywords
                    if isinstance(keyword.value, ast.Constant)
                }
                description = options.get("description") or ast.get_docstring(node) or ""
                name = options.get("name") or node.name.replace("_", "-")
                yield JobDefinition(name, path, node.name, description.partition("\n")[0])

"""`subjob convert`: a Hop or Talend project as a Subjob project."""

from importlib.util import find_spec
from pathlib import Path

from subjob.errors import UsageError, format_install_hint


def convert(source: Path, /, *, out: Path) -> None:
    """Convert a Hop or Talend project to Python jobs. Nothing in it is run.

    Args:
        source: A Hop project, .hwf or .hpl; or a Talend project, exported .zip or .item.
        out: The new project's directory. Files that you have edited there are kept.
    """
    if not all(map(find_spec, ("ruff", "tree_sitter", "tree_sitter_java"))):
        raise UsageError(
            "The converter is not installed.", format_install_hint("convert"), id="extra.not_installed"
        )
    from subjob.convert.projects import read_project
    from subjob.convert.saving import REPORT, save

    project = read_project(source, out)
    edited_files = save(project, out)
    partial_count = sum(bool(job.todos) for job in project.jobs)
    print(f"{len(project.jobs) - partial_count:,} job(s) are converted, and {partial_count:,} are partial.")
    if project.secrets:
        print(f"Set these environment variables: {', '.join(sorted(project.secrets))}")
    for name in edited_files:
        print(f"Kept your edited {name}. To convert it again, delete it first.")
    print(f"The report is {out / REPORT}.")

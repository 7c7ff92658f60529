"""A job's summary: its warnings, tables and counts, as sections and as a Markdown artifact."""

import re

from prefect.client.schemas.actions import ArtifactCreate

from subjob.configuration.display import format_cell, is_number
from subjob.configuration.masking import mask
from subjob.control.outcomes import DRY_RUN_NOTE, KILLED_ERROR_ID
from subjob.control.recovery.origin import read_origin
from subjob.control.scopes import CallScope
from subjob.control.tree import SummarySection
from subjob.errors import Code
from subjob.paths import as_path

MAX_ROWS = 1_000  # of one table in an artifact


def list_sections(job: CallScope) -> list[SummarySection]:
    sections = [section for scope in job.walk(into_jobs=False) for section in scope.sections if section.body]
    if overrides := job.context.overrides:
        rows = [{"Key": key, "Value": mask(value)} for key, value in overrides.items()]
        sections.insert(0, SummarySection("Context overrides", rows))
    if counts := job.get_job_counts():
        count_rows = [{"Count": name.replace("_", " "), "Rows": total} for name, total in counts.items()]
        sections.append(SummarySection("Row counts", count_rows))
    return sections


def format_outcome(job: CallScope) -> str:
    verdict = "succeeded with warnings" if job.code else "succeeded"
    if job.failure:
        is_cancelled = job.code == Code.CANCELLED and job.failure.error_id != KILLED_ERROR_ID
        verdict = "was cancelled" if is_cancelled else "failed"
    return f"{'Dry run: ' if job.is_dry else ''}{job.name} {verdict} (code {job.code})"


def list_written_paths(job: CallScope) -> list[str]:
    """The full paths, for someone who doesn't know the run's working directory."""
    return [] if job.parent else [str(path.absolute()) for path in dict.fromkeys(job.run.files_written)]


def format_retry_hint(job: CallScope) -> str:
    if not job.failure or job.parent:
        return ""
    if job.run.flow_run.deployment_id:
        return (
            "When the cause is fixed, choose Retry in this run's menu. It keeps the same parameters. "
            "To change a parameter, choose Copy to new run."
        )
    origin = read_origin(job.run.flow_run)
    return f"When the cause is fixed, resume it with: {origin.resume_command}" if origin else ""


def escape_markdown(text: str) -> str:
    """Escape a user's text, so that Markdown makes no link, image, tag or table cell from it."""
    return re.sub(r"[\\`*_\[\]<>|#~&!@:]|(?<=www)\.", r"\\\g<0>", " ".join(mask(text).split()))


def build_artifact_key(name: str) -> str:
    """The UI shows the artifacts that have the same key together, across runs."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def build_summary_artifact(job: CallScope) -> ArtifactCreate:
    context = job.context
    notices = [*([job.failure] if job.failure else []), *job.collect_warnings()]
    rows = [{"Code": item.code, "Step": item.where, "Message": item.format_with_id()} for item in notices]
    paths = map(as_path, list_written_paths(job))
    files = [{"File": path.name, "Directory": str(path.parent)} for path in paths]
    attempt = f", attempt {job.run.attempt}" if job.run.attempt > 1 else ""
    parts = [
        f"## {escape_markdown(format_outcome(job))}",
        f"Context {escape_markdown(context.name)}, {context.started_at:%Y-%m-%d %H:%M}, "
        f"{job.elapsed_seconds:.1f} s{attempt}",
        f"**{DRY_RUN_NOTE}**" if job.is_dry else "",
        _format_section(SummarySection("Errors and warnings", rows)),
        escape_markdown(format_retry_hint(job)),
        _format_section(SummarySection("Files written", files)),
        *map(_format_section, list_sections(job)),
    ]
    return ArtifactCreate(
        key=build_artifact_key(job.name),
        type="markdown",
        description=escape_markdown(format_outcome(job)),
        data="\n\n".join(filter(None, parts)),
        flow_run_id=job.id,
    )


def _format_section(section: SummarySection) -> str:
    if not section.body:
        return ""
    title = f"### {escape_markdown(section.title)}\n\n"
    if isinstance(section.body, str):
        return title + "\n".join(f"    {line}" for line in mask(section.body).splitlines())
    rows, names = section.body[:MAX_ROWS], list(section.body[0])
    lines = [
        [escape_markdown(name) for name in names],
        ["---:" if is_number(rows[0][name]) else ":---" for name in names],
        *([escape_markdown(format_cell(row.get(name))) for name in names] for row in rows),
    ]
    more = f"\n\nand {len(section.body) - MAX_ROWS:,} more" if len(section.body) > MAX_ROWS else ""
    return title + "\n".join(f"| {' | '.join(line)} |" for line in lines) + more

"""What a job or a step reports while it runs."""

import base64
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, NoReturn, Unpack

from prefect import get_run_logger
from prefect.client.schemas.actions import ArtifactCreate

from subjob.configuration.masking import mask
from subjob.control.context import Context
from subjob.control.monitoring.lineage import record_file_lineage, record_pending_writes, record_written_file
from subjob.control.monitoring.summary import build_artifact_key, escape_markdown
from subjob.control.outcomes import Notice
from subjob.control.parameters import build_parameter_error
from subjob.control.recording.reads import record_file_version
from subjob.control.scopes import active_scope, get_current_scope
from subjob.control.tree import SummarySection
from subjob.errors import FIRST_ERROR_CODE, AbortError, Code, ErrorFields
from subjob.paths import as_path


def current_context() -> Context:
    """The running job's settings, variables and connections."""
    return get_current_scope().context


def is_resumed() -> bool:
    """Whether this run continues an earlier attempt."""
    return get_current_scope().run.attempt > 1


def warn(message: str, code: int = Code.REJECTS) -> None:
    """Raise the run's code to at least `code`, and continue."""
    if not 0 < code < FIRST_ERROR_CODE:
        remedy = "To stop the job, use abort."
        raise build_parameter_error("code", f"A warning's code is 1 to 9, not {code}.", remedy)
    scope = get_current_scope()
    warning = Notice(int(code), mask(message), scope.name)
    scope.warnings.append(warning)
    scope.run.journal.add(scope, "warning", code=warning.code, message=warning.message)
    get_run_logger().warning("%s", warning.message)


def abort(message: str, code: int = Code.ABORTED) -> NoReturn:
    """Stop the job with this code."""
    raise build_abort_error(message, code, id="job.aborted")


def build_abort_error(message: str, code: int, *, id: str, **fields: Unpack[ErrorFields]) -> AbortError:
    if not FIRST_ERROR_CODE <= code <= 99:
        remedy = "To continue with a lower one, use warn."
        raise build_parameter_error("code", f"An error's code is 10 to 99, not {code}.", remedy)
    error = AbortError(message, id=id, **fields)
    error.code = code
    return error


def count(**rows: int) -> None:
    """Add to the job's row counts. `input`, `output`, `rejected`, `deleted` and `updated` fill etl_logs."""
    scope = get_current_scope()
    for name, row_count in rows.items():
        scope.counts[name] += int(row_count)
        scope.run.journal.add(scope, "count", message=name, row_count=int(row_count))


def report(title: str, rows: Iterable[Mapping[Any, Any]]) -> None:
    """Add a table to the job's summary, which is printed and published as an artifact."""
    body = [{str(name): row[name] for name in row} for row in rows]
    get_current_scope().sections.append(SummarySection(title, body))


def report_text(title: str, text: str) -> None:
    """Add preformatted text to the job's summary."""
    get_current_scope().sections.append(SummarySection(title, text))


def report_picture(title: str, image: bytes, media_type: str) -> None:
    """Publish a picture beside the job's summary."""
    data_url = f"data:{media_type};base64,{base64.b64encode(image).decode()}"
    scope = get_current_scope()
    artifact = ArtifactCreate(
        key=build_artifact_key(title),
        type="markdown",
        description=escape_markdown(title),
        data=f"![{escape_markdown(title)}]({data_url})",  # an image artifact would also show its URL
        flow_run_id=scope.job.id,
    )
    scope.run.backlog.add_artifact(artifact)


def wait(seconds: float) -> None:
    """Sleep. This time does not count towards the "still running" alert."""
    if scope := active_scope.get():
        scope.run.wait_seconds += seconds
    time.sleep(seconds)


def note_change(what: str) -> None:
    """Record a commit, so that an alert can state whether any data was changed."""
    scope = get_current_scope()
    scope.run.journal.add(scope, "change", message=mask(what))
    scope.run.record_change(mask(what))
    scope.custom_sql.has_committed = True
    record_pending_writes(scope)


def note_business_date(day: date | str) -> None:
    """Record the job's business date, if its parameter `business_date` is empty."""
    scope = get_current_scope()
    with suppress(ValueError):  # other text, such as 2026-Q1, only labels the run
        scope.job.business_date = day if isinstance(day, date) else date.fromisoformat(str(day))
    scope.run.journal.add(scope.job, "business_date", message=mask(str(day)))


def note_file(path: Path, *, is_report: bool = False) -> None:
    """List a file that the run wrote. A report in `output_dir` is removed by clean-up when it is old."""
    scope = get_current_scope()
    scope.run.files_written.append(as_path(path))
    if not is_report:
        scope.record.files_written[as_path(path).absolute()] = None  # its state is taken at the step's end
    record_written_file(scope, Path(path), is_report=is_report)


def record_report(path: Path, alias: Path) -> None:
    """List a report that has a second name, `alias`. Only `path` is shown, and clean-up removes both."""
    scope = get_current_scope()
    scope.run.files_written.append(path)
    record_written_file(scope, path, is_report=True, alias=alias)


def note_read(path: Path) -> None:
    """Record a file that the step read, other than its Path arguments. A resume checks it for changes."""
    record_file_version(get_current_scope(), as_path(path))
    record_file_lineage(Path(path))

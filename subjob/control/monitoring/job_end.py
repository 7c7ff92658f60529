"""How a job's end is reported: in the journal, as an artifact and as an alert.

Any of the three may be impossible. That gives code 3, and never stops the other two.
"""

from contextlib import suppress
from functools import partial

from prefect import get_client
from prefect.logging.handlers import APILogHandler
from prefect.logging.loggers import flow_run_logger

from subjob.control.alerting.messages import format_end_alert
from subjob.control.alerting.outbox import has_channels, send_alert, send_pending_alerts
from subjob.control.flow_runs import delete_artifacts
from subjob.control.monitoring.summary import (
    build_artifact_key,
    build_summary_artifact,
    format_outcome,
    format_retry_hint,
    list_written_paths,
)
from subjob.control.outcomes import Notice
from subjob.control.scopes import CallScope
from subjob.errors import Code
from subjob.server.connection import REQUEST_ERRORS

_WAIT_BEFORE_ALERT_SECONDS = 2.0
_NOT_RECORDED = (
    "The Prefect server is down or refuses, so it has not recorded all of this run. "
    "The next run on this machine will send it the rest."
)


def check_server(job: CallScope) -> None:
    """Warn if the Prefect server is unreachable, in time for the run's last event and its row in etl_logs."""
    if not job.run.backlog.send_pending() or get_client(sync_client=True).api_healthcheck():
        _warn_undelivered(job, [_NOT_RECORDED])


def close_job(job: CallScope) -> None:
    """Write the job's row in etl_logs and its artifact, whether it failed or not."""
    run = job.run
    if not job.parent:
        job.context.writers.close()
    if job.parent or job.code != Code.CANCELLED or run.claim_action("close"):
        run.journal.add_log(job)
    if not job.parent:
        # An alert must not wait for a journal that is locked, so the rest of that wait comes after it.
        is_urgent = job.code >= job.context.settings.alert_on
        failures = run.journal.wait(_WAIT_BEFORE_ALERT_SECONDS) if is_urgent else run.journal.flush()
        _warn_undelivered(job, failures)
    if run.has_started:
        if run.attempt > 1:
            with suppress(*REQUEST_ERRORS):  # otherwise the UI shows the earlier failure's summary first
                delete_artifacts([job.id], build_artifact_key(job.name))
        run.backlog.add_artifact(build_summary_artifact(job))
    if not job.parent and run.flow_run.deployment_id:
        _log_outcome(job)
        APILogHandler().flush()  # `--runconfig remote` stops reading a run's log soon after its end


def _log_outcome(job: CallScope) -> None:
    """The log is the first thing that the UI shows of a run."""
    logger = flow_run_logger(job.run.flow_run)
    if files := list_written_paths(job):
        logger.info("Files written:\n%s", "\n".join(files))
    logger.info("%s. Its summary is under Artifacts. %s", format_outcome(job), format_retry_hint(job))


def finish_run(job: CallScope) -> None:
    """Send the alert for the whole tree of jobs, and then finish the journal. Only the first call acts."""
    run = job.run
    if run.is_reported:
        return
    if run.backlog.pending:
        _warn_undelivered(job, [_NOT_RECORDED])
    settings, failures = job.context.settings, []
    if job.code >= settings.alert_on and has_channels(settings) and not run.is_dry:
        subject, body, blocks = format_outcome(job), format_end_alert(job), run.notification_blocks
        failures = send_alert(job.context, subject, body, blocks, partial(run.claim_action, "alert"))
    run.mark_reported()
    _warn_undelivered(job, failures)
    _warn_undelivered(job, run.journal.flush())
    if not failures and not run.is_dry:
        send_pending_alerts(job.context)


def _warn_undelivered(job: CallScope, failures: list[str]) -> None:
    for failure in failures:
        if (warning := Notice(int(Code.UNDELIVERED), failure, job.name)) not in job.warnings:
            job.warnings.append(warning)
            job.run.journal.add(job, "warning", code=warning.code, message=failure)
            flow_run_logger(job.run.flow_run).error("%s", failure)
    if failures and job.run.is_reported:
        job.run.journal.flush()

import inspect
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from subjob.cli.options import REPEATED, ContextName, open_context, parse_key_values
from subjob.cli.printing import print_line
from subjob.configuration.context_files import is_context_file
from subjob.errors import UsageError
from subjob.flows import list_flow_names
from subjob.projects.catalogue import find_job, is_file_target, load_built_in_job, load_jobs, locate_job

if TYPE_CHECKING:
    from prefect.deployments.runner import RunnerDeployment

    from subjob.control import Context, Job

_SCHEDULE_FIELDS = ("cron", "interval", "rrule", "timezone")


def serve(
    *files: str,
    context: ContextName = None,
    schedule: Annotated[list[str] | None, REPEATED, Parameter(metavar="FLOW=CRON")] = None,
    port: int = 4200,
) -> None:
    """Run the UI, the deployments and their schedules on this machine, until Ctrl-C.

    The deployments are those of the project's prefect.yaml. Without that file, every built-in flow has one.

    Args:
        files: More files with jobs of your own, or one job of a file as path/to/file.py:name.
        schedule: Run a flow by this cron expression, in the context's time zone; `off` for never.
        port: The port on 127.0.0.1.
    """
    from subjob.control.monitoring.orphans import report_killed_runs
    from subjob.deployments.automations import create_automations, keep_automations_updated
    from subjob.deployments.project_file import find_served_directory
    from subjob.deployments.runner import OldestFirstRunner
    from subjob.deployments.serving import pause_unserved_deployments, run_local_server, validate_cron

    crons = {target: validate_cron(cron) for target, cron in parse_key_values(schedule, "--schedule").items()}
    directory = find_served_directory()
    jobs = _load_target_jobs([*files, *filter(is_file_target, crons)], with_built_in=not directory)
    crons = {find_job(target).name if is_file_target(target) else target: crons[target] for target in crons}
    if context and is_context_file(context):
        context = str(Path(context).expanduser().absolute())
    if directory:
        os.chdir(directory)  # the paths in prefect.yaml start there
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with run_local_server(port) as address:
        run_context, deployments = _build_deployments(jobs, crons, context, from_file=bool(directory))
        report_killed_runs()
        runner = OldestFirstRunner(deployments)
        pause_unserved_deployments(deployments)
        flows = {str(deployment.flow_name) for deployment in deployments}
        create_automations(run_context, flows)

        subject = f"{len(deployments)} {'deployments of prefect.yaml' if directory else 'flows'}"
        print_line(f"Serving {subject} in the context {run_context.name} at {address.url}", "bold")
        _print_login_and_schedules(address.login, deployments)
        with keep_automations_updated(run_context.reference, flows):
            runner.serve()


def _load_target_jobs(targets: list[str], *, with_built_in: bool) -> dict[str, Job[..., Any]]:
    jobs = {name: load_built_in_job(name) for name in list_flow_names()} if with_built_in else {}
    for target in targets:
        locate_job(target)
        for job in load_jobs(Path(target)).values() if target.endswith(".py") else [find_job(target)]:
            if _get_source_location(jobs.setdefault(job.name, job)) != _get_source_location(job):
                cause = "Two jobs have the same name."
                raise UsageError(cause, "Rename one, or give it @job(name=…).", id="job.duplicate_name")
    return jobs


def _get_source_location(job: Job[..., Any]) -> tuple[str, str]:
    function = inspect.unwrap(job.fn)
    return function.__code__.co_filename, function.__name__


def _build_deployments(
    jobs: dict[str, Job[..., Any]], crons: Mapping[str, str], context: str | None, *, from_file: bool
) -> tuple[Context, list[RunnerDeployment]]:
    """Return the context for the automations, and the deployments. The options override prefect.yaml."""
    from subjob.deployments.project_file import build_entry_deployment, read_entries
    from subjob.deployments.serving import build_job_deployment, build_schedules

    entries = read_entries() if from_file else []
    contexts = list(dict.fromkeys(name for entry in entries for name in entry.context_names))
    if context and len(contexts) > 1:
        cause = f"prefect.yaml uses several contexts ({', '.join(contexts)}), so one can't replace them all."
        raise UsageError(cause, "Leave out --context.", id="deployment.several_contexts")
    run_context = open_context(context or next(iter(contexts), None))
    for listed_entry in entries if context else ():
        listed_entry.use_context(run_context.reference)

    by_name, schedules = {entry.name: entry for entry in entries}, {}
    for target, cron in crons.items():
        if entry := by_name.get(target) or by_name.get(target.replace("_", "-")):
            entry.schedules = build_schedules(entry.name, run_context, cron)
        else:
            job = jobs.get(target) or jobs.get(target.replace("_", "-")) or find_job(target)
            jobs[job.name], schedules[job.name] = job, cron
    unlisted_names = [name for name in jobs if name not in by_name]
    deployments = [
        build_job_deployment(jobs[name], run_context, schedules.get(name)) for name in unlisted_names
    ]
    return run_context, [*map(build_entry_deployment, entries), *deployments]


def _print_login_and_schedules(login: str, deployments: list[RunnerDeployment]) -> None:
    from subjob.deployments.serving import LOGIN_FILE
    from subjob.server.home import get_home_path

    # The password is shown only in a terminal, because a service's output goes to a log.
    path = get_home_path(LOGIN_FILE)
    print_line(f"Log in with {login}" if sys.stdout.isatty() else f"The login is in {path}")
    for deployment in deployments:
        for entry in deployment.schedules or ():
            parts = (getattr(entry.schedule, name, None) for name in _SCHEDULE_FIELDS)
            timing = " ".join(str(part) for part in parts if part)
            print_line(f"  {deployment.name}: {timing}{'' if entry.active else ' (off)'}")

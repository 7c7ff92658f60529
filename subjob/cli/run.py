import gc
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from subjob.cli.options import REPEATED, ContextName, Flag, Overrides, connect_to_server, parse_key_values
from subjob.cli.running.unattended import alert_if_unattended
from subjob.errors import FIRST_ERROR_CODE, Code
from subjob.paths import as_path
from subjob.projects.catalogue import find_job, list_built_in_jobs, locate_job
from subjob.projects.discovery import JobDefinition, find_project_directory, find_project_jobs

if TYPE_CHECKING:
    from subjob.control import Job

run = App(name="run", help_flags=[], version_flags=[])


@run.default
def run_flow(
    flow: str | None = None,
    /,
    *,
    context: ContextName = None,
    context_param: Overrides = None,
    parameters: Annotated[list[str] | None, REPEATED, Parameter(name=["--parameters", "-p"])] = None,
    level: Annotated[str | None, Parameter(name=["--level", "-l"])] = None,
    logfile: Annotated[str | None, Parameter(name=["--logfile", "-lf"])] = None,
    start_at: Annotated[str | None, Parameter(name=["--start-at", "--startaction", "-a"])] = None,
    dates: str | None = None,
    resume: Flag = False,
    dry_run: Flag = False,
    strict: Flag = False,
    runconfig: Annotated[Literal["local", "remote"], Parameter(name=["--runconfig", "-r"])] = "local",
    show_help: Annotated[Flag, Parameter(name=["--help", "-h"])] = False,
) -> int:
    """Run a flow, or list them.

    Args:
        flow: The name of a flow or of a job in this project, or path/to/file.py:name.
        parameters: Give the flow a parameter. Lists are comma-separated.
        level: The log level: a name of Log4j or Hop.
        logfile: Also log to this file. %Y%m%d in its name is the date.
        start_at: Start at this step.
        dates: Run once for each business_date in FIRST..LAST, oldest first, and stop at a failure.
        resume: Continue the last unfinished run with this context and these parameters.
        dry_run: Show what would change, and change nothing.
        strict: Exit with the code on warnings too.
        runconfig: Run here, or have a worker run its deployment.
        show_help: Show these options, or the flow's parameters.
    """
    if flow is None or show_help:
        if flow:
            from subjob.cli.running.flow_help import print_parameters

            print_parameters(find_job(flow))
        elif show_help:
            run.help_print([])
        else:
            _print_flows()
        return Code.SUCCESS

    gc.disable()  # imports make many objects and no garbage; run_job starts it again
    from subjob.server.selection import prepare_server

    try:
        overrides = parse_key_values(context_param, "--context_param")
        if level:
            overrides["log_level"] = level
        locate_job(flow)
        if runconfig == "local":
            prepare_server()
        from subjob.cli.running.arguments import parse_arguments
        from subjob.configuration.masking import mask_keys

        mask_keys(overrides)  # it also refuses a malformed connection URL
        job = find_job(flow)
        arguments = parse_arguments(job, parameters or [], dry_run=dry_run, start_at=start_at)
    except Exception as error:  # after a change to the project, cron's job may be missing or fail to import
        alert_if_unattended(sys.argv[2:], error)
        raise
    remote = runconfig == "remote"
    code = run_job(
        job, arguments, context, overrides, resume=resume, logfile=logfile, remote=remote, dates=dates
    )
    return code if strict or code >= FIRST_ERROR_CODE else Code.SUCCESS


def run_job(
    job: Job[..., Any],
    parameters: Mapping[str, Any],
    context: str | None = None,
    overrides: Mapping[str, str] | None = None,
    *,
    resume: bool = False,
    logfile: str | None = None,
    remote: bool = False,
    dates: str | None = None,
) -> int:
    """Run the job, print its summary and return its code."""
    from subjob.cli.running.dates import plan_dates, run_dates
    from subjob.cli.running.remote import run_on_worker
    from subjob.cli.running.request import build_run_request, run_locally
    from subjob.control.context import resolve_context
    from subjob.control.execution.launch import Launch
    from subjob.control.monitoring.logs import log_to_file, set_log_level
    from subjob.control.monitoring.orphans import report_start_failures

    gc.freeze()
    gc.enable()
    launch = Launch({**parameters, "context": context, "context_params": overrides})

    def report_start_failure(is_resumed: bool) -> AbstractContextManager[None]:
        """If a resume can't start, its run has already had an alert."""
        return nullcontext() if is_resumed else report_start_failures(job.name, launch)

    def run_once(arguments: Mapping[str, Any], is_resumed: bool) -> int:
        nonlocal logfile
        with report_start_failure(is_resumed):
            request = build_run_request(job, arguments, context, overrides or {}, resume=is_resumed)
            if logfile:
                log_to_file(as_path(request.context.started_at.strftime(logfile)))
                logfile = None  # it stays open for the later dates
        with set_log_level(request.context.settings.log_level):
            return run_on_worker(request) if remote else run_locally(request)

    with ExitStack() as stack:
        with report_start_failure(resume):
            stack.enter_context(connect_to_server())
            plan = None if dates is None else plan_dates(job, parameters, dates)
        if plan is None:
            return run_once(parameters, resume)
        return run_dates(job, plan, run_once, resolve_context(context, overrides or {}) if resume else None)


def _print_flows() -> None:
    """This imports no job, so the list appears at once."""
    if project := find_project_directory():
        jobs, problems = find_project_jobs(project)
        _print_jobs(f"Jobs in {project}", jobs)
        for problem in problems:
            print(problem, end="\n\n")
    _print_jobs("Flows", list_built_in_jobs())
    print("subjob run FLOW --help gives a flow's parameters, and subjob run --help the options.")
    print("A job outside a project runs as subjob run path/to/file.py:name.")


def _print_jobs(title: str, jobs: list[JobDefinition]) -> None:
    width = max((len(job.name) for job in jobs), default=0)
    print(title, *(f"  {job.name:{width}}  {job.summary}".rstrip() for job in jobs), sep="\n", end="\n\n")

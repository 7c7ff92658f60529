"""A server, its UI, the deployments and their schedules on one machine."""

import json
import secrets
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from filelock import FileLock, Timeout
from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.client.schemas.sorting import DeploymentSort
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from subjob.control import Context, Job
from subjob.control.parameters import read_context_defaults, require_parameters
from subjob.errors import LockedError, UsageError
from subjob.server.connection import iter_all_results
from subjob.server.home import SERVE_ADDRESS, SERVE_LOCK, get_home_path, write_private_file
from subjob.server.local import LocalServer, ServerAddress
from subjob.server.selection import use_server_address

DEFAULT_CRONS = {"customer-360": "0 2 * * *", "daily-load": "0 3 * * *"}  # as in prefect.yaml
LOGIN_FILE = "serve.login"
OFF = "off"
TAG = "subjob"  # on Subjob's deployments and automations
TAG_FILTER = DeploymentFilter(tags=DeploymentFilterTags(all_=[TAG]))


@contextmanager
def run_local_server(port: int) -> Iterator[ServerAddress]:
    """Start the server, and let the other `subjob` commands on this machine find it."""
    try:
        lock = FileLock(get_home_path(SERVE_LOCK)).acquire(timeout=1)
    except Timeout:
        raise LockedError(
            "`subjob serve` is running already.", "Stop that one first.", id="server.already_running"
        ) from None
    with lock:
        get_home_path(SERVE_ADDRESS).unlink(missing_ok=True)
        _check_port_available(port)
        server = LocalServer(_ensure_login(), port)
        try:
            write_private_file(get_home_path(SERVE_ADDRESS), json.dumps(asdict(server.address)))
            with use_server_address(server.address):
                yield server.address
        finally:
            get_home_path(SERVE_ADDRESS).unlink(missing_ok=True)
            server.stop()


def build_job_deployment(job: Job[..., Any], context: Context, cron: str | None) -> RunnerDeployment:
    """`cron` is an expression or `off`. Without it, the saved schedules are kept, as saved parameters are."""
    saved, parameters = None, {}
    with suppress(ObjectNotFound):
        saved = get_client(sync_client=True).read_deployment_by_name(f"{job.name}/{job.name}")
        parameters = {
            name: value for name, value in saved.parameters.items() if name in job.parameters.properties
        }
    if cron not in (None, OFF):
        require_scheduled_parameters(job, parameters, context)
    if saved and cron is None:
        fields = ("schedule", "active", "parameters", "slug")
        schedules = [
            DeploymentScheduleCreate(**{field: getattr(schedule, field) for field in fields})
            for schedule in saved.schedules
        ]
    else:
        schedules = build_schedules(job.name, context, cron)
    is_built_in = job.fn.__module__.startswith("subjob.flows.")
    return RunnerDeployment.from_flow(
        job,
        name=job.name,
        schedules=schedules,
        concurrency_limit=1 if schedules else None,  # scheduled runs wait for each other
        parameters=parameters | {"context": context.reference},
        tags=[TAG],
        paused=False,
        entrypoint_type=EntrypointType.MODULE_PATH if is_built_in else EntrypointType.FILE_PATH,
    )


def require_scheduled_parameters(job: Job[..., Any], parameters: Mapping[str, Any], context: Context) -> None:
    """Nobody fills in a form for a scheduled run, so the deployment or the context must give each value."""
    names = {name for name, value in parameters.items() if value is not None}
    require_parameters(job.fn, names | read_context_defaults(job.fn, context.settings, names).keys())


def validate_cron(cron: str) -> str:
    try:
        return cron if cron == OFF else CronSchedule(cron=cron).cron
    except ValueError:
        cause = f"{cron!r} is not a cron expression."
        raise UsageError(cause, "02:00 every night is '0 2 * * *'.", id="schedule.invalid_cron") from None


def iter_tagged_deployments() -> Iterator[DeploymentResponse]:
    read = get_client(sync_client=True).read_deployments
    return iter_all_results(partial(read, deployment_filter=TAG_FILTER, sort=DeploymentSort.CREATED_DESC))


def pause_unserved_deployments(served: Iterable[RunnerDeployment]) -> None:
    """Pause what was served earlier and is not now. Nothing would start its runs."""
    entrypoints = {(deployment.name, deployment.entrypoint) for deployment in served}
    for saved in list(iter_tagged_deployments()):
        if (saved.name, saved.entrypoint) not in entrypoints and not (saved.work_pool_name or saved.paused):
            get_client(sync_client=True).pause_deployment(saved.id)


def build_schedules(name: str, context: Context, cron: str | None) -> list[DeploymentScheduleCreate]:
    is_active_by_default = name == "customer-360" and "input_file_path" in context.settings.keys
    is_active = is_active_by_default if cron is None else cron != OFF
    cron = cron if cron and is_active else DEFAULT_CRONS.get(name)
    schedules = [CronSchedule(cron=cron, timezone=context.settings.timezone)] if cron else []
    return [DeploymentScheduleCreate(schedule=schedule, active=is_active) for schedule in schedules]


def _check_port_available(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError, OverflowError:
        cause = f"The port {port} is invalid or in use."
        remedy = "Give another with --port."
        raise UsageError(cause, remedy, id="server.port_unavailable", parameter="--port") from None


def _ensure_login() -> str:
    """Create the login only once, so that a browser stays logged in."""
    if not get_home_path(LOGIN_FILE).exists():
        write_private_file(get_home_path(LOGIN_FILE), f"subjob:{secrets.token_urlsafe(18)}")
    return get_home_path(LOGIN_FILE).read_text().strip()

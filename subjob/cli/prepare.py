from contextlib import suppress

from subjob.cli.options import ContextName, connect_to_server, open_context
from subjob.cli.printing import print_line
from subjob.flows import list_flow_names

WORK_POOL = "subjob"  # as in prefect.yaml


def prepare(*, context: ContextName = None) -> None:
    """Create the work pool, and the automations for the deployments that are scheduled.

    Run it before `prefect deploy --all` for the pool, and after it, or after changing a schedule,
    for the automations. They alert the context's alert_email and alert_blocks.
    It fails if `prefect deploy` would misread an anchor_date in prefect.yaml.
    """
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    from subjob.deployments.automations import create_automations, list_alert_warnings
    from subjob.deployments.project_file import check_anchor_dates

    with connect_to_server():
        run_context = open_context(context)
        template = ProcessWorker.get_default_base_job_template()
        pool = WorkPoolCreate(name=WORK_POOL, type=ProcessWorker.type, base_job_template=template)
        with suppress(ObjectAlreadyExists):
            get_client(sync_client=True).create_work_pool(pool)
        automations = create_automations(run_context, list_flow_names())
        warnings = list_alert_warnings(run_context)
        print_line(f"Work pool: {WORK_POOL}")
        print_line("\n".join([*(f"Automation: {name}" for name in automations), *warnings]))
        check_anchor_dates()

"""The checks of `subjob context check`. Each returns a summary, or raises the error that a run would."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from subjob.configuration.services import STORE_SCHEMES, WEB_SCHEMES, Service, build_service_key
from subjob.configuration.settings import Settings
from subjob.control import Context
from subjob.control.alerting.outbox import load_notification_block
from subjob.control.monitoring.journal_tables import SCHEMAS as JOURNAL_TABLES
from subjob.customer360.logistics import LogisticsClient, probe_api
from subjob.customer360.orders import ORDERS_TABLE
from subjob.customer360.sales.totals import resolve_sales_table
from subjob.customer360.settings import Customer360Settings, MembersFile, PosTable
from subjob.customer360.warehouse.datamart import DATAMART_TABLE
from subjob.customer360.warehouse.tables import read_customer_schema
from subjob.databases import is_missing_file_database
from subjob.errors import InputError
from subjob.paths import RemotePath, as_path
from subjob.services.directory import open_directory
from subjob.services.file_stores import check_store
from subjob.services.http import CallError, HttpCall, HttpClient, HttpLimits, WebService
from subjob.services.mail import check_login
from subjob.tasks.customer360.members import check_members_header
from subjob.tasks.customer360.sources import resolve_tables

ContextCheck = tuple[str, Callable[[], str | None]]


def iter_checks(context: Context) -> Iterator[ContextCheck]:
    """Only what the context sets is tried, because a flow needs only the keys that it uses."""
    settings = context.settings
    for key in settings.problems:
        yield key.replace("connection.", "connection "), partial(settings.check, key)
    for name in settings.connection:
        check = {"pos": _check_pos, "warehouse": _check_warehouse}.get(name, _check_connection)
        yield f"connection {name}", partial(check, context, name)
    if "input_file_path" in settings.keys:
        yield "members file", partial(_check_members_file, settings)
    if "orders_dir" in settings.keys:
        yield "orders_dir", partial(_check_readable_directory, as_path(settings.keys["orders_dir"]))
    yield "output_dir", partial(_check_writable_directory, settings.output_dir)
    for name in settings.service_names:
        if name == "logistics" and "api_base_url" in settings.keys:
            yield "Logistics API", lambda: probe_api(LogisticsClient.from_settings(settings))
        elif not settings.get_problems(f"service.{name}", build_service_key(name, "url")):
            yield f"service {name}", partial(_check_named_service, settings, name)
    if settings.alert_email:
        yield "mail", partial(_check_mail_server, settings)
    for slug in settings.alert_blocks:
        yield f"alert block {slug}", partial(_check_alert_block, slug)


def _check_connection(context: Context, name: str) -> str:
    with context.connect(name) as database:
        return f"{database.product}, {len(database.list_tables()):,} tables"


def _check_pos(context: Context, name: str) -> str:
    pos = context.settings.section(PosTable, "pos.")
    with context.connect(name) as database:
        resolve_sales_table(database, pos.table, pos.column, pos.where)
        return f"{database.product}, and {pos.table} can be read"


def _check_warehouse(context: Context, name: str) -> str:
    if is_missing_file_database(context.url(name)):
        return "the first run will create its file"
    with context.connect(name) as database:
        tables = resolve_tables(database, context)
        written = tables.names if "input_file_path" in context.settings.keys else []
        if "orders_dir" in context.settings.keys:
            written += [ORDERS_TABLE, DATAMART_TABLE]
        database.check_privileges(write=written, append=JOURNAL_TABLES)
        members = context.settings.section(MembersFile, "members.")
        read_customer_schema(database, tables, members.extra_headers)
        return f"{database.product}, with every privilege that the jobs need"


def _check_members_file(settings: Settings) -> str:
    shop = settings.section(Customer360Settings)  # this checks the rules too
    check_members_header(shop)
    return f"{shop.input_file_path} has the columns"


def _check_readable_directory(directory: Path) -> str:
    has_access = isinstance(directory, RemotePath) or os.access(directory, os.R_OK | os.X_OK)
    if not (directory.is_dir() and has_access):
        cause = f"{directory} is not a readable directory."
        remedy = "Create it, or set another orders_dir."
        raise InputError(cause, remedy, id="directory.unreadable", path=directory)
    return f"{directory} can be read"


def _check_writable_directory(directory: Path) -> str:
    nearest = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        cause = f"{nearest} is not a writable directory."
        remedy = "Allow writing to it, or set another output_dir."
        raise InputError(cause, remedy, id="directory.unwritable", path=nearest)
    return f"{directory} can be written"


def _check_mail_server(settings: Settings) -> str:
    check_login(settings)
    return f"{settings.smtp_host} accepts the connection; nothing was sent"


def _check_alert_block(slug: str) -> str:
    load_notification_block(slug)
    return "it exists; nothing was sent"


def _check_named_service(settings: Settings, name: str) -> str:
    return check_service(settings.service(name))


def check_service(service: Service) -> str:
    if service.scheme in STORE_SCHEMES:
        return check_store(service)
    if service.scheme in WEB_SCHEMES:
        return _check_web_service(service)
    with open_directory(service):
        return f"{service.url} accepts {'the login' if service.user else 'an anonymous login'}"


def _check_web_service(service: Service) -> str:
    with HttpClient(WebService(service, HttpLimits(timeout=30, redirects=0))) as client:
        try:
            reply = client.send(HttpCall("GET", service.url))
            if reply.status > 501:  # 500 and 501 are what a SOAP service answers to a GET
                reply.raise_for_status()
        except CallError as error:
            remedy = f"Check {service.format_key('url')}, and that the service is up."
            summary = f"The service {service.name} gave no usable reply"
            raise error.to_service_error(summary, remedy, service.name) from None
    if reply.is_ok:
        return f"{service.url} answers"
    return f"reached, but {service.url} itself gives HTTP {reply.status}, so the login is not confirmed"

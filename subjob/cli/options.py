"""The options that several commands share."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from subjob.errors import UsageError

if TYPE_CHECKING:
    from subjob.control import Context

REPEATED = Parameter(negative=(), json_list=False, metavar="KEY=VALUE")
Flag = Annotated[bool, Parameter(negative=())]

ContextName = Annotated[
    str | None,
    Parameter(
        name=["--context", "--environment", "-e"],
        help="A saved context, or a YAML file. Default: the default context.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    REPEATED,
    Parameter(name=["--context_param", "--context-param"], help="Override a context key, this once."),
]


def parse_key_values(texts: Iterable[str] | None, flag: str) -> dict[str, str]:
    values = {}
    for number, text in enumerate(texts or (), 1):
        key, separator, value = text.partition("=")
        if not separator or not key.strip():  # not quoted: it may be a password on its own
            cause = f"{flag} number {number} is not written as KEY=VALUE."
            raise UsageError(cause, id="parameter.not_key_value", parameter=flag)
        values[key.strip()] = value
    return values


def open_context(name: str | None, overrides: Iterable[str] | None = None) -> Context:
    """Return the context that a job would get, for a command that runs no job."""
    from subjob.configuration.context_files import is_context_file
    from subjob.configuration.settings import NO_CONTEXT

    with nullcontext() if name == NO_CONTEXT or is_context_file(name or "") else connect_to_server():
        from subjob.control.context import resolve_context

        context = resolve_context(name, parse_key_values(overrides, "--context_param"))
    context.validate()
    return context


def use_file_stores(
    files: Iterable[object], name: str | None, overrides: Iterable[str] | None
) -> AbstractContextManager[None]:
    """In this block, remote files use the context's logins. Local files need no context, which is quicker."""
    from subjob.paths import RemotePath, as_path

    if not any(isinstance(as_path(str(file)), RemotePath) for file in files):
        return nullcontext()
    from subjob.services.file_stores import use_stores

    return use_stores(open_context(name, overrides).settings)


def connect_to_server() -> AbstractContextManager[None]:
    from subjob.server.selection import prepare_server

    prepare_server()  # it starts while the rest is imported
    from subjob.server import connection

    return connection.open_server_connection()

"""Hop's variables and results. Each run of a pipeline or a workflow has its own, and a child gets a copy."""

import getpass
import inspect
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, Literal, cast

from subjob.compat.starting import refuse_dry_run_and_resume
from subjob.control import current_context
from subjob.control.scopes import get_current_scope
from subjob.errors import UsageError
from subjob.rows import Row

Reach = Literal["here", "parent", "grandparent", "root"]

VARIABLE = re.compile(r"\$\{([^{}]+)\}|%%([^%\s]+)%%")
_BYTES = re.compile(r"\$\[([0-9a-fA-F]{2}(?:,[0-9a-fA-F]{2})*)\]")
_MOST_NESTED = 50
_SYSTEM: dict[str, Callable[[], str]] = {
    "java.io.tmpdir": tempfile.gettempdir,
    "user.home": lambda: str(Path.home()),
    "user.dir": os.getcwd,
    "user.name": getpass.getuser,
    "file.separator": lambda: os.sep,
    "line.separator": lambda: os.linesep,
}


@dataclass
class Scope:
    """One run of a pipeline or a workflow."""

    parent: Scope | None = None
    is_workflow: bool = False
    variables: dict[str, str] = field(default_factory=dict)  # by lower-case name, as in a context
    previous_rows: list[Row] = field(default_factory=list)  # the result rows that it was given
    rows: list[Row] | None = None  # its own result rows, if it has any; they become its caller's
    files: dict[Path, None] = field(default_factory=dict)  # its result files, in order
    is_aborted: bool = False
    repeat_has_ended: bool = False
    is_repeating: bool = False
    left_by_child: dict[str, str] = field(default_factory=dict)  # the variables of a Repeat's last turn

    @property
    def result_rows(self) -> list[Row]:
        return self.previous_rows if self.rows is None else self.rows


_current: ContextVar[Scope | None] = ContextVar("hop_scope", default=None)


def current() -> Scope:
    if scope := _current.get():
        return scope
    raise UsageError("No converted job is running here.", "Mark the function with @hop.pipeline().")


@contextmanager
def new_scope(variables: Mapping[str, str], *, is_workflow: bool = False) -> Iterator[Scope]:
    parent = _current.get()
    scope = Scope(parent, is_workflow, dict(parent.variables if parent else {}))
    scope.variables.update({name.lower(): value for name, value in variables.items()})
    if parent:
        scope.previous_rows = parent.result_rows
        scope.files = dict(parent.files) if is_workflow else {}
    token = _current.set(scope)
    try:
        yield scope
    finally:
        _current.reset(token)


def _parameter(name: str, given: str | None, default: str) -> str:
    """As in Hop, a variable of the same name comes before a default, unless that is empty."""
    return str(expand(given) or (default and variable(name)) or default)


def _scoped[F: Callable[..., Any]](defaults: Mapping[str, str], *, is_workflow: bool) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        arguments = dict(zip(defaults, signature.parameters, strict=False))

        @wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            if not _current.get():  # the outermost call answers for those inside it
                refuse_dry_run_and_resume(get_current_scope(), "Hop")
            given = signature.bind(*args, **kwargs).arguments
            values = {name: _parameter(name, given.get(x), defaults[name]) for name, x in arguments.items()}
            with new_scope(values, is_workflow=is_workflow) as scope:
                result = function(*args, **kwargs)
            _hand_back(scope)
            return result

        scoped.variable_names = {name.lower(): x for name, x in arguments.items()}  # type: ignore[attr-defined]
        return cast(F, scoped)

    return decorate


def _hand_back(scope: Scope) -> None:
    """Give the results to the caller."""
    if not (parent := scope.parent):
        return
    parent.files |= scope.files
    parent.rows = parent.rows if scope.rows is None else scope.rows
    if parent.is_repeating:
        parent.left_by_child = scope.variables


def pipeline[F: Callable[..., Any]](**defaults: str) -> Callable[[F], F]:
    """Gives each call its own variables. The function's arguments set these ones, in the same order."""
    return _scoped(defaults, is_workflow=False)


def workflow[F: Callable[..., Any]](**defaults: str) -> Callable[[F], F]:
    """As `pipeline`, for a workflow."""
    return _scoped(defaults, is_workflow=True)


def variable(name: str, default: str | None = None) -> Any:
    """The value that was set in this run, or else the context's."""
    scope, context = _current.get(), current_context().variables
    if scope and name.lower() in scope.variables:
        return scope.variables[name.lower()]
    if name in context or name == "PROJECT_HOME":  # without this one, files would go to a wrong folder
        return str(context[name])
    return _SYSTEM[name]() if name in _SYSTEM else default


def expand(text: str | None, _depth: int = 0) -> Any:
    """The text with the value of each ${NAME}. An unknown name stays as it is written."""

    def value_of(use: re.Match[str]) -> str:
        if _depth > _MOST_NESTED:
            raise UsageError(f"The variable {use[1] or use[2]} refers to itself.", "Give it another value.")
        value = variable(use[1] or use[2])
        return use[0] if value is None else str(expand(value, _depth + 1))

    if not text:
        return text
    return _BYTES.sub(
        lambda use: bytes.fromhex(use[1].replace(",", "")).decode("latin-1"), VARIABLE.sub(value_of, text)
    )


def set_variable(name: str, value: str | None, reach: Reach = "here") -> None:
    """Set it here and in the calling pipelines, and in as many of the callers above them as `reach` says."""
    scope, further = current(), {"here": 0, "parent": 1, "grandparent": 2, "root": _MOST_NESTED}[reach]
    scope.variables[name.lower()] = value or ""
    is_among_pipelines = not scope.is_workflow
    while scope.parent:
        scope = scope.parent
        is_among_pipelines = is_among_pipelines and not scope.is_workflow
        if not is_among_pipelines and (further := further - 1) < 0:
            return
        scope.variables[name.lower()] = value or ""

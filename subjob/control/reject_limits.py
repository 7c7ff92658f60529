"""The reject limits of a job or a step: its own arguments, else its callers', else the context's defaults."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from subjob.control.parameters import build_parameter_error
from subjob.control.scopes import CallScope
from subjob.writing.reject_limit import RejectLimit

_NAMES = [field.name for field in fields(RejectLimit)]


def set_reject_arguments(scope: CallScope, arguments: Mapping[str, Any]) -> None:
    inherited = scope.parent.reject_arguments if scope.parent else {}
    scope.reject_arguments = inherited | {
        name: arguments[name] for name in _NAMES if arguments.get(name) is not None
    }


def get_reject_limit(scope: CallScope) -> RejectLimit:
    limits = {}
    for name in _NAMES:
        value = scope.reject_arguments.get(name, scope.context.settings.defaults.get(name))
        if value is not None:
            if not str(value).strip().isdecimal():
                raise build_parameter_error(name, f"{name} is {value!r}.", "Set it to an integer >= 0.")
            limits[name] = int(value)
    return RejectLimit(**limits)

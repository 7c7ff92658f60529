"""Turning a step, its arguments and its outputs into bytes for another process."""

import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from io import BytesIO
from types import ModuleType
from typing import Any

import cloudpickle
from tblib import pickling_support

from subjob.errors import UsageError
from subjob.rows.step import StepRows, find_current_step

_LIBRARY_DIRECTORIES = ("site-packages", "dist-packages", sysconfig.get_path("stdlib"))
_registry_lock = threading.Lock()  # cloudpickle has one list of modules for the whole process


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, StepRows):  # outputs refer to their step, which the other process has too
            return find_current_step, ()
        if isinstance(value, BaseException):  # keeps its traceback, whatever its constructor takes
            pickling_support.install(value)
        return super().reducer_override(value)


def pickle_by_value(value: Any, description: str) -> bytes:
    """User code is pickled with the value, so a worker needs no copy and never runs an outdated one."""
    file = BytesIO()
    with _registry_lock, ExitStack() as stack:
        for module in set(_iter_user_modules()):
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(file).dump(value)
        except Exception as error:  # an object's own methods may raise anything
            raise UsageError(
                f"{description} can't be sent to another process: {error}.",
                "Open connections, clients and files inside the step, and pass plain values in and out. "
                "Or keep the step off the cluster with @step(local=True).",
                id="cluster.not_picklable",
            ) from None
    return file.getvalue()


def _iter_user_modules() -> Iterator[ModuleType]:
    """Yield the Python modules that are neither installed libraries nor Subjob."""
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and module.__name__ == name and name.partition(".")[0] != "subjob":
            path = vars(module).get("__file__") or ""
            if path.endswith(".py") and not any(directory in path for directory in _LIBRARY_DIRECTORIES):
                yield module

"""What a job's code names, found without running it."""

import dis
import inspect
import sysconfig
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from prefect import Flow, Task

_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_FILE_READERS = {"from_file", "load_file", "read", "note_read"}


def iter_callables(job_function: Callable[..., Any], *, into_steps: bool = False) -> Iterator[Any]:
    """Yield the steps, jobs and functions that it names, itself or through its functions, in that order."""
    function = inspect.unwrap(job_function)
    return _walk_function(function, get_package(function), set(), into_steps)


def has_load_before(job_function: Callable[..., Any], step_name: str) -> bool:
    """Return whether the job's code has a load of files before its first use of Subjob's step `step_name`."""
    for value in iter_callables(job_function, into_steps=True):
        function = inspect.unwrap(value.fn) if isinstance(value, Task | Flow) else value
        if get_package(function) == "subjob":
            if function.__name__ in _FILE_READERS:
                return True
            if getattr(value, "name", None) == step_name:
                break
        elif function is not value and _has_path_parameter(function):
            return True
    return False


def is_built_in_flow(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith("subjob.flows.")


def get_package(function: Callable[..., Any]) -> str:
    return (function.__module__ or "").partition(".")[0]


def _has_path_parameter(function: Callable[..., Any]) -> bool:
    annotations = get_annotations(function, format=Format.STRING)
    return any("Path" in annotation for name, annotation in annotations.items() if name != "return")


def _walk_function(
    function: FunctionType, package: str, seen: set[FunctionType], into_steps: bool
) -> Iterator[Any]:
    seen.add(function)
    names = list(dict.fromkeys(_iter_names(function.__code__)))
    visible = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            visible[name] = cell.cell_contents
    modules = [value for name in names if isinstance(value := visible.get(name), ModuleType)]
    for name in names:
        for value in (visible.get(name), *(vars(module).get(name) for module in modules)):
            if not isinstance(value, Task | Flow | FunctionType):
                continue
            yield value
            callee = value
            if isinstance(value, Task | Flow) and into_steps and get_package(value.fn) != "subjob":
                callee = inspect.unwrap(value.fn)
            if isinstance(callee, FunctionType) and callee not in seen and _can_call_steps(callee, package):
                yield from _walk_function(callee, package, seen, into_steps)


def _can_call_steps(function: FunctionType, package: str) -> bool:
    """Return whether it belongs to user code or to Subjob's steps, and not to a library."""
    if get_package(function) == "subjob":
        return function.__module__.startswith(("subjob.tasks.", "subjob.flows."))
    is_library = function.__code__.co_filename.startswith(_LIBRARY_DIRECTORIES)
    return get_package(function) == package or not is_library


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global, nonlocal and attribute names that it uses, in the order of the source lines."""
    for instruction in sorted(dis.get_instructions(code), key=lambda item: item.line_number or 0):
        if isinstance(instruction.argval, CodeType):
            yield from _iter_names(instruction.argval)
        elif instruction.opcode in dis.hasname or instruction.opname == "LOAD_DEREF":
            yield instruction.argval

"""`--start-at STEP`: the steps before it are skipped, so their results are missing."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, NoReturn

from prefect import Flow, Task

from subjob.control.recovery.job_code import get_package, iter_callables
from subjob.control.signatures import resolve_signature
from subjob.errors import UsageError


class SkippedResult:
    """A placeholder for a skipped step's result. Any use of it raises an error that names the step."""

    def __init__(self, step: str, start_at: str) -> None:
        self._error = UsageError(
            f"The run can't start at {start_at}: it needs the result of {step}, which comes before.",
            f"Start at {step}, or resume a run that passed it.",
            id="start_at.result_missing",
            step=step,
        )

    def refuse(self, *_: Any) -> NoReturn:
        raise self._error

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Prefect and pydantic probe every value
            raise AttributeError(name)
        self.refuse()

    __bool__ = __str__ = __format__ = __fspath__ = __len__ = __iter__ = __getitem__ = __call__ = refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __int__ = __index__ = __float__ = __neg__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = refuse
    __hash__ = object.__hash__


def build_skipped_result(function: Callable[..., Any], step: str, start_at: str) -> Any:
    returns_nothing = resolve_signature(function).return_annotation is None
    return None if returns_nothing else SkippedResult(step, start_at)


def refuse_skipped_results(value: Any) -> None:
    if isinstance(value, SkippedResult):
        value.refuse()
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            refuse_skipped_results(item)


def list_step_names(job_function: Callable[..., Any]) -> list[str]:
    """Return the steps and child jobs that the job's code references, also through functions."""
    steps = (value for value in iter_callables(job_function) if isinstance(value, Task | Flow))
    return list(dict.fromkeys(step.name for step in steps))


def find_step(job_function: Callable[..., Any], name: str) -> str:
    """The step that the user means, in either spelling: load-orders or load_orders.

    A user's job may choose its steps while it runs. So an unknown name is refused here only if it looks like
    a typing mistake. Otherwise the run skips every step until it meets that one, and fails if it never does.
    """
    steps = {normalize_step_name(step): step for step in list_step_names(job_function)}
    if step := steps.get(normalize_step_name(name)):
        return step
    is_built_in = get_package(job_function) == "subjob"
    if is_built_in or get_close_matches(normalize_step_name(name), steps, cutoff=0.9):
        raise UsageError(
            f"This job has no step {name}.", format_step_list(job_function), id="step.not_found", step=name
        )
    return name


def normalize_step_name(step: str) -> str:
    return step.lower().replace("_", "-")


def format_step_list(job_function: Callable[..., Any]) -> str:
    return f"Its steps are: {', '.join(list_step_names(job_function)) or 'none'}."

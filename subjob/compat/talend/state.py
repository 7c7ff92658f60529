"""What a running Talend job holds: its context, its globalMap and its sequences. Also tRunJob and tDie."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, override
from weakref import WeakKeyDictionary

from subjob.compat import java
from subjob.compat.starting import refuse_dry_run_and_resume
from subjob.configuration.variables import parse_variable
from subjob.control import current_context, return_code
from subjob.control.scopes import get_current_scope
from subjob.errors import AbortError

_OWN_CODES = range(20, 100)


@dataclass
class JobState:
    name: str
    parent: JobState | None
    shared: dict[str, Any]  # with all the jobs of the run, as Java's static fields are
    variables: dict[str, Any] = field(default_factory=dict)  # those that the job has changed, or was given
    global_map: dict[str, Any] = field(default_factory=dict)
    inherits: bool = False  # whether the parent's context comes before its own
    for_child: tuple[dict[str, Any], bool] = field(default_factory=lambda: ({}, False))

    def key_of(self, name: str) -> str | None:
        """Where jobs have different values for one name, each has its own key."""
        variables = current_context().variables
        return next(
            (key for key in (name, f"{self.name.replace('-', '_')}.{name}") if key in variables), None
        )

    def has(self, name: str) -> bool:
        return name in self.variables or self.key_of(name) is not None

    def value(self, name: str) -> Any:
        if name not in self.variables:
            is_given = self.inherits and self.parent and self.parent.has(name)
            key = self.key_of(name) or name
            self.variables[name] = (
                self.parent.value(name) if self.parent and is_given else current_context().variables[key]
            )
        return self.variables[name]


_states: WeakKeyDictionary[Any, JobState] = WeakKeyDictionary()


def job_state(job: Any = None) -> JobState:
    job = job or get_current_scope().job
    if job not in _states:
        refuse_dry_run_and_resume(job, "Talend")
        parent = job_state(job.parent.job) if job.parent else None
        given, inherits = parent.for_child if parent else ({}, False)
        _states[job] = JobState(job.name, parent, parent.shared if parent else {}, dict(given), {}, inherits)
    return _states[job]


def shared(topic: str) -> dict[str, Any]:
    found: dict[str, Any] = job_state().shared.setdefault(topic, {})
    return found


class Context:
    """`context.name` is the variable `var.name`. A change lasts until this job ends."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return job_state().value(name)

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        job_state().variables[name] = value


class GlobalMap(MutableMapping[str, Any]):
    """The values that the steps of the running job share."""

    @override
    def __getitem__(self, key: str) -> Any:
        return job_state().global_map[key]

    @override
    def __setitem__(self, key: str, value: Any) -> None:
        job_state().global_map[key] = value

    @override
    def __delitem__(self, key: str) -> None:
        del job_state().global_map[key]

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(job_state().global_map)

    @override
    def __len__(self) -> int:
        return len(job_state().global_map)


context, global_map = Context(), GlobalMap()


def load_variable(name: str | None, text: str | None) -> None:
    """Set a context variable from text. A name that the job doesn't use is ignored."""
    state, name = job_state(), java.trim(name or "")
    if key := state.key_of(name):
        kind = current_context().settings.var_type.get(key.lower(), "text")
        state.variables[name] = None if text is None else parse_variable(name, text, kind)


def sequence(name: str, start: int, step: int) -> int:
    """Numeric.sequence. The jobs of one run share their sequences."""
    numbers = shared("sequences")
    number = numbers[name] = java.int32(numbers[name] + step) if name in numbers else start
    return number


def reset_sequence(name: str, last: int | None = None) -> None:
    """The next number follows `last`. With none, the sequence starts again."""
    shared("sequences").pop(name, None)
    if last is not None:
        shared("sequences")[name] = last


def run_job(
    child: Callable[..., Any],
    variables: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
    *,
    whole_context: bool = False,
    die_on_error: bool = True,
) -> int:
    """Run a job with these context variables, and return the code that it would have had in Talend."""
    state = job_state()
    state.for_child = dict(variables), whole_context
    try:
        child()
    except Exception as error:
        if die_on_error or return_code(error) == 17:  # it was cancelled
            raise
        return getattr(error, "talend_code", 1)
    finally:
        state.for_child = {}, False
    return 0


def die(message: str, code: int) -> NoReturn:
    """Stop the job. Codes from 20 to 99 are kept. The others mean something else here, so they become 14."""
    error = AbortError(message)
    vars(error).update(talend_code=code, code=code if code in _OWN_CODES else error.code)
    raise error

"""Return codes, and the errors that carry them."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum
from os import PathLike
from typing import Any, TypedDict, Unpack, override


class Code(IntEnum):
    """How a run ended. A code below 10 is a warning. 4-9 and 20-99 are for users' own jobs."""

    SUCCESS = 0
    REJECTS = 1
    FALLBACK = 2
    UNDELIVERED = 3
    UNEXPECTED = 10
    USAGE = 11
    INPUT = 12
    SERVICE = 13
    ABORTED = 14
    DIFFERENT = 15
    LOCKED = 16
    CANCELLED = 17


FIRST_ERROR_CODE = 10


class ErrorFields(TypedDict, total=False):
    """The location of an error. A field is absent where it doesn't apply or is unknown."""

    parameter: str | None  # a parameter, option or context key
    connection: str | None
    service: str | None
    step: str | None
    table: str | None
    column: str | None
    path: str | PathLike[str] | None
    line: int | None
    row: int | None
    count: int | None  # the number of rows, files or records that the error is about
    status: int | str | None  # an HTTP status, or a database's error code


class SubjobError(Exception):
    """An expected failure, shown as a cause and a remedy instead of a traceback.

    `id` names the condition, as in `file.not_found`. It is stable across releases, unlike the wording.
    Prefect's server stores the text and alerts quote it, so it holds no secret and no personal data.
    """

    code: int = Code.UNEXPECTED

    def __init__(self, cause: str, remedy: str = "", *, id: str = "", **fields: Unpack[ErrorFields]) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.id = cause, remedy, id
        self.fields: dict[str, Any] = {
            name: str(value) if isinstance(value, PathLike) else value
            for name, value in fields.items()
            if value is not None
        }

    @override
    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}" if self.remedy else self.cause


class UsageError(SubjobError):
    """A flag, parameter or setting is wrong or missing."""

    code: int = Code.USAGE


class InputError(SubjobError):
    """A file, table or value is missing or can't be read."""

    code: int = Code.INPUT


class ServiceError(SubjobError):
    """A database, API or mail server is down or refuses."""

    code: int = Code.SERVICE


class TransientError(ServiceError):
    """A temporary failure of a service, which a step with `retry=True` tries again."""


class AbortError(SubjobError):
    """A guard or `abort` stopped the run."""

    code: int = Code.ABORTED


class DifferenceError(SubjobError):
    """Verification found a difference."""

    code: int = Code.DIFFERENT


class LockedError(SubjobError):
    """Another run is writing the table."""

    code: int = Code.LOCKED


class CancelError(SubjobError):
    """Someone cancelled the run."""

    code: int = Code.CANCELLED


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """The remedy for a mistyped name: the nearest known one, or else the choices."""
    by_lower_case = {choice.lower(): choice for choice in known_names}
    if matches := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[matches[0]]}?"
    choices = list(by_lower_case.values())
    if not choices:
        return "There is none to choose from."
    return f"Choose from: {', '.join(choices[:40])}{', …' if len(choices) > 40 else '.'}"


def format_install_hint(extra: str) -> str:
    """The remedy for a missing extra. It names the directory, because Subjob is not on PyPI."""
    return f"Install the extra {extra}. In Subjob's directory, run: python -m pip install '.[{extra}]'"

"""From exceptions to return codes, and from return codes to Prefect states and back."""

import re
import sys
from dataclasses import dataclass
from typing import Any

import httpx
from prefect import State
from prefect.exceptions import ParameterTypeError
from prefect.states import Cancelled, Completed, Failed

from subjob.configuration.masking import mask
from subjob.errors import FIRST_ERROR_CODE, Code, SubjobError, TransientError
from subjob.prefect_internals import is_interruption
from subjob.server.connection import translate_prefect_error

DRY_RUN_NOTE = "This was a dry run. It shows what would change, and it changed no table."
KILLED_ERROR_ID = "run.killed"

_ERROR_ID_PREFIX = "\nError id: "
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_NETWORK_ERRORS = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, ConnectionError)
_INTERRUPTED = (
    "Prefect interrupted it. It exceeded its timeout, or it has a concurrency limit "
    "and the Prefect server was down for some minutes."
)


@dataclass(frozen=True)
class Notice:
    """A warning or an error, and the step or job that raised it."""

    code: int
    message: str
    where: str
    error_id: str = ""

    def format_with_id(self, max_length: int = sys.maxsize) -> str:
        """Return the message, and the error's id on a last line that is never truncated."""
        id_line = _ERROR_ID_PREFIX + self.error_id if self.error_id else ""
        return self.message[: max_length - len(id_line)] + id_line


def parse_error_id(text: str) -> tuple[str, str]:
    """Split a result of `Notice.format_with_id` into the message and the id, which may be empty."""
    message, prefix, error_id = text.rpartition(_ERROR_ID_PREFIX)
    return (message, error_id) if prefix and "\n" not in error_id else (text, "")


def describe_error(error: BaseException, where: str) -> Notice:
    error = translate_prefect_error(error) or error
    if isinstance(error, SubjobError):
        return Notice(int(error.code), mask(str(error)), where, error.id)
    if isinstance(error, ParameterTypeError):
        return Notice(int(Code.USAGE), mask(str(error)), where, "parameter.invalid")
    if is_interruption(error):
        return Notice(int(Code.UNEXPECTED), _INTERRUPTED, where, "run.interrupted")
    if isinstance(error, Exception | SystemExit):
        message = mask("\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]))
        if is_transient(error) or _get_http_status(error):
            return Notice(int(Code.SERVICE), message, where, "service.call_failed")
        return Notice(int(Code.UNEXPECTED), message, where, "run.unexpected_error")
    message = "It was stopped by Ctrl-C, a signal or a cancellation."
    return Notice(int(Code.CANCELLED), message, where, "run.cancelled")


def is_transient(error: object) -> bool:
    status = _get_http_status(error)
    return isinstance(error, (TransientError, *_NETWORK_ERRORS)) or status in _TRANSIENT_STATUSES


def _get_http_status(error: object) -> int | None:
    """Return the status of an error from `raise_for_status`, of httpx or of requests."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) else None


def mask_error(error: Exception) -> Exception:
    """Prefect stores an exception's text. Its type is kept where possible, so that `except` still works."""
    if mask(str(error)) != str(error):
        error.args = tuple(mask(part) if isinstance(part, str) else part for part in error.args)
        if isinstance(error, SubjobError):
            error.cause, error.remedy = mask(error.cause), mask(error.remedy)
            error.fields |= {name: mask(text) for name, text in error.fields.items() if isinstance(text, str)}
    if mask(str(error)) != str(error):
        return RuntimeError(mask(f"{type(error).__name__}: {error}")).with_traceback(error.__traceback__)
    return error


def build_final_state(notice: Notice | None, result: Any, *, is_dry: bool = False) -> State[Any]:
    """The state's message starts with the code, for the UI and for `return_code`.

    A dry run has a state of its own, so that neither a reader nor an automation takes it for a success.
    """
    if notice is None:
        return (
            Completed(name="DryRun", message=DRY_RUN_NOTE, data=result) if is_dry else Completed(data=result)
        )
    message = f"Code {notice.code} in {notice.where}: {notice.format_with_id()}"
    if notice.code < FIRST_ERROR_CODE:
        return Completed(name="DryRun" if is_dry else "Warning", message=message, data=result)
    return (Cancelled if notice.code == Code.CANCELLED else Failed)(message=message, data=result)


def parse_failure(state: State[Any], where: str) -> Notice:
    """Return the failure in a state that `build_final_state` or Prefect itself has made."""
    message = state.message or ""
    if match := re.match(r"Code (\d+) in .*?: ", message):
        message, error_id = parse_error_id(message[match.end() :])
        return Notice(int(match[1]), mask(message), where, error_id)
    if not state.is_failed():
        code, error_id = Code.CANCELLED, KILLED_ERROR_ID if state.is_crashed() else "run.cancelled"
    elif ParameterTypeError.__name__ in message:
        code, error_id = Code.USAGE, "parameter.invalid"
    else:
        code, error_id = Code.UNEXPECTED, "run.unexpected_error"
    return Notice(int(code), mask(message), where, error_id)


def return_code(outcome: State[Any] | BaseException) -> int:
    """A job's code, from the state of `child(return_state=True)` or from the error that it raised."""
    if isinstance(outcome, BaseException):
        return describe_error(outcome, "").code
    if match := re.match(r"Code (\d+) ", outcome.message or ""):
        return int(match[1])
    return int(Code.SUCCESS) if outcome.is_completed() else parse_failure(outcome, "").code

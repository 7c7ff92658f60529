"""A context's variables, `var.NAME`, and their types, `var_type.NAME`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, override

from subjob.configuration.sections import split_list
from subjob.errors import UsageError

# Run control sets this, to collect the names of the variables that a step reads.
variable_reads: ContextVar[set[str] | None] = ContextVar("variable_reads", default=None)

VariableType = Literal["text", "integer", "decimal", "boolean", "date", "timestamp", "list", "path", "secret"]


def _build_strict_parser(pattern: str, convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Python would also accept text such as 1_000 and NaN."""

    def parse(text: str) -> Any:
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            raise ValueError
        return convert(text)

    return parse


# For each type other than text: how it is read, and an example for the error message.
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "integer": (_build_strict_parser(r"[+-]?[0-9]+", int), "8000000"),
    "decimal": (_build_strict_parser(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", Decimal), "1234.50"),
    "boolean": (_build_strict_parser("true|false", lambda text: text.lower() == "true"), "true or false"),
    "date": (date.fromisoformat, "2027-01-31"),
    "timestamp": (datetime.fromisoformat, "2027-01-31 18:30:00"),
    "list": (split_list, "a,b,c"),
    "path": (lambda text: Path(text).expanduser(), "data/orders.csv"),
}


def get_type_key(variable_key: str) -> str:
    return variable_key.replace("var.", "var_type.", 1)


def parse_variable(name: str, text: str, type_name: str) -> Any:
    """With a type other than text, an empty value is None, or an empty list."""
    if type_name not in _PARSERS:
        return text
    parse, example = _PARSERS[type_name]
    try:
        return parse(text.strip()) if text.strip() or type_name == "list" else None
    except ValueError:  # the value is not quoted, because it may be a secret
        cause = f"The variable {name} has the type {type_name}, but its value is not of that type."
        remedy = f"Write it as {example}."
        raise UsageError(cause, remedy, id="context.invalid_value", parameter=f"var.{name}") from None


class Variables(dict[str, Any]):
    """The variables by name, in any letter case. One that does not fit its type fails when it is used."""

    def __init__(
        self, texts: Mapping[str, str], types: Mapping[str, str], problems: Mapping[str, UsageError]
    ):
        self._problems = {
            name: problems[key]
            for name in texts
            for key in (f"var.{name}", f"var_type.{name}")
            if key in problems
        }
        names = (name for name in texts if name not in self._problems)
        super().__init__((name, parse_variable(name, texts[name], types.get(name, "text"))) for name in names)

    def __missing__(self, name: str) -> Any:
        if problem := self._problems.get(name.lower()):
            raise copy(problem)
        if name in self:
            return self[name.lower()]
        cause = f"The variable {name} is not set."
        remedy = f"Set the key var.{name} in the context."
        raise UsageError(cause, remedy, id="context.key_missing", parameter=f"var.{name}")

    @override
    def __getitem__(self, name: str) -> Any:
        _record_reads([name])
        return super().__getitem__(name)

    @override
    def __iter__(self) -> Iterator[str]:
        _record_reads(super().__iter__())
        return super().__iter__()

    @override
    def items(self) -> Any:
        _record_reads(super().__iter__())
        return super().items()

    @override
    def values(self) -> Any:
        _record_reads(super().__iter__())
        return super().values()

    @override
    def __contains__(self, name: object) -> bool:
        _record_reads([str(name)])
        return super().__contains__(str(name).lower()) or str(name).lower() in self._problems

    @override
    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


def _record_reads(names: Iterable[str]) -> None:
    if (reads := variable_reads.get()) is not None:
        reads.update(name.lower() for name in names)

"""Parsing a context file: Subjob's own YAML, a Talend context (.properties) or a Hop environment (.json)."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, override

import javaproperties
import webencodings
import yaml

from subjob.configuration.keys import flatten_keys, format_key_value
from subjob.configuration.variables import get_type_key
from subjob.configuration.yaml_files import TextLoader, format_no_break_space_hint, parse_yaml, read_content
from subjob.errors import InputError

MAX_BYTES = 2**20


class ContextEntry(NamedTuple):
    name: str
    value: str
    line_number: int | None = None  # in YAML


def read_entries(path: Path) -> list[ContextEntry]:
    parsers = {".properties": _parse_talend, ".json": _parse_hop, ".yaml": _parse_yaml, ".yml": _parse_yaml}
    if not (parse := parsers.get(path.suffix.lower())):
        remedy = f"Give a file whose suffix is one of: {', '.join(parsers)}."
        raise InputError(f"{path} is not a context file.", remedy, id="file.unsupported_suffix", path=path)
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"The context file {path} exceeds 1 MB.", id="context_file.too_large", path=path)
    try:
        text, _ = webencodings.decode(read_content(path), "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        cause = f"{path} is not UTF-8, at byte {error.start}."
        raise InputError(cause, "Save it as UTF-8.", id="file.not_text", path=path) from None
    return parse(text, path)


def _parse_talend(text: str, path: Path) -> list[ContextEntry]:
    try:
        return [ContextEntry(name, value) for name, value in javaproperties.loads(text).items()]
    except javaproperties.InvalidUEscapeError:
        cause, remedy = rf"{path} has an invalid \u escape.", r"Write a backslash as \\."
        raise InputError(cause, remedy, id="context_file.invalid_escape", path=path) from None


class _Scalar(str):
    line_number: int


class _ContextLoader(TextLoader):
    @override
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> _Scalar:
        scalar = _Scalar(node.value)
        scalar.line_number = node.start_mark.line + 1
        return scalar

    @override
    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):  # flattening would expand aliases without limit
            raise yaml.MarkedYAMLError(problem_mark=self.peek_event().start_mark)  # type: ignore[no-untyped-call]
        return super().compose_node(parent, index)


def _parse_yaml(text: str, path: Path) -> list[ContextEntry]:
    remedy = "Put values with :, #, * or ${…} in quotes. A context can't have aliases."
    mapping = parse_yaml(text.encode(), path, remedy, _ContextLoader, InputError) or {}
    if not isinstance(mapping, dict):
        cause, remedy = f"{path} doesn't hold KEY: VALUE lines.", format_no_break_space_hint(text.encode())
        raise InputError(cause, remedy, id="context_file.invalid_structure", path=path)
    entries: dict[str, ContextEntry] = {}
    for entry in _flatten_yaml(mapping):
        if entries.setdefault(entry.name, entry) is not entry:  # in another letter case, or nested
            cause, remedy = f"{path} has the key {entry.name} twice.", "Remove one entry."
            raise InputError(cause, remedy, id="yaml.duplicate_key", path=path, line=entry.line_number)
    return list(entries.values())


def _flatten_yaml(mapping: dict[_Scalar, Any], prefix: str = "") -> Iterator[ContextEntry]:
    for name, value in mapping.items():
        key = prefix + name.lower()
        if not isinstance(value, dict) or key.startswith("defaults."):  # a default may be JSON
            yield ContextEntry(key, format_key_value(value), name.line_number)
        elif key.startswith("var.") and value.keys() == {"type", "value"}:
            yield ContextEntry(key, format_key_value(value["value"]), name.line_number)
            yield ContextEntry(get_type_key(key), format_key_value(value["type"]), name.line_number)
        else:
            yield from _flatten_yaml(value, f"{key}.")


def _parse_hop(text: str, path: Path) -> list[ContextEntry]:
    try:
        document = json.loads(text)
        variables = document["variables"] if "variables" in document else document["config"]["variables"]
        values = dict(flatten_keys({variable["name"]: variable.get("value") for variable in variables}))
    except json.JSONDecodeError as error:
        cause = f"{path} is not valid JSON at line {error.lineno}: {error.msg}."
        raise InputError(cause, id="json.invalid", path=path, line=error.lineno) from None
    except KeyError, TypeError, RecursionError:
        cause = f'{path} doesn\'t hold a list "variables" of names and values.'
        raise InputError(cause, id="context_file.invalid_structure", path=path) from None
    # A Hop variable may refer to another; one that the file doesn't define stays as it is.
    return [
        ContextEntry(name, re.sub(r"\$\{([^}]+)\}", lambda match: values.get(match[1], match[0]), value))
        for name, value in values.items()
    ]

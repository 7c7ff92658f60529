"""Schemas as YAML files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from subjob.configuration.error_locations import locate_errors
from subjob.configuration.yaml_files import parse_yaml, read_content
from subjob.errors import UsageError, suggest_name

FORMAT_VERSION = 1

_EXAMPLE = "It should hold `columns:`, then lines such as `- {name: id, type: integer, key: true}`."


def format_columns(columns: list[dict[str, Any]]) -> str:
    document = {"version": FORMAT_VERSION, "columns": columns}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=1000)


@contextmanager
def read_columns(path: Path, known_settings: list[str]) -> Iterator[list[dict[str, Any]]]:
    """Yield the settings of each column. An error in the block names the file too."""
    document = parse_yaml(read_content(path), path, _EXAMPLE)
    with locate_errors(f"the schema {path}", path=path):
        entries = enumerate(_get_column_entries(document), 1)
        yield [_parse_column(entry, number, known_settings) for number, entry in entries]


def _get_column_entries(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        document = {}
    if _parse_setting("version", document.get("version", "1")) > FORMAT_VERSION:
        raise UsageError(
            f"Its format is version {document['version']}, which is too new.",
            "Upgrade Subjob.",
            id="schema.newer_format",
        )
    _check_keys(document, ["version", "columns"])
    if not document.get("columns") or not isinstance(document["columns"], list):
        raise UsageError("There are no columns.", _EXAMPLE, id="schema.no_columns")
    return document["columns"]


def _parse_column(entry: Any, number: int, known_settings: list[str]) -> dict[str, Any]:
    if not isinstance(entry, dict) or not entry.get("name"):
        raise UsageError(f"Column {number} has no name.", _EXAMPLE, id="schema.unnamed_column")
    _check_keys(entry, known_settings)
    return {key: _parse_setting(key, text) for key, text in entry.items()}


def _check_keys(entry: dict[str, Any], known: list[str]) -> None:
    for key in entry:
        if key not in known:
            raise UsageError(
                f"There is no setting {key}.",
                suggest_name(key, known),
                id="schema.unknown_key",
                parameter=key,
            )


def _parse_setting(key: str, text: Any) -> Any:
    build_error = partial(UsageError, id="schema.invalid_value", parameter=key)
    if not isinstance(text, str):
        raise build_error(f"{key} takes a single value.", _EXAMPLE)
    if key in ("version", "length", "precision", "scale"):
        if not text.isdecimal():
            raise build_error(f"{key} must be an integer >= 0, got {text}.")
        return int(text)
    if key in ("nullable", "key"):
        if text.lower() not in ("true", "false"):
            raise build_error(f"{key} must be true or false, got {text}.")
        return text.lower() == "true"
    return text.lower() if key == "type" else text

"""A dump's manifest.json. It is written last, so a directory that has one is a complete dump."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from subjob.errors import InputError
from subjob.files.disk import translate_read_errors
from subjob.schemas.names import TableName
from subjob.schemas.physical import PhysicalTable
from subjob.tables.dump_files import Format

NAME = "manifest.json"
FORMAT_VERSION = 2  # in 1, a dot in a table's name is part of the name
DAMAGED_DUMP_REMEDY = "Copy the directory again, or create a new dump."

_STORED_NAMES = {"unsupported": "left_out"}
_CONFIG = ConfigDict(
    alias_generator=lambda name: _STORED_NAMES.get(name, name), validate_by_name=True, serialize_by_alias=True
)


class DumpedTable(BaseModel):
    model_config = _CONFIG

    file: Annotated[str, Field(pattern=r"^[^/\\]+\.(csv|parquet)$")]
    rows: int
    bytes: int
    sha256: str
    parts: list[int] = []  # of a CSV file: the sizes of its header and of each batch of rows
    zero_dates: dict[str, int] = {}
    omits: list[str] = []  # `columns` and `rows`, if only some of the table's were dumped
    structure: PhysicalTable


class Manifest(BaseModel):
    model_config = _CONFIG

    format: Format
    dumped_at: datetime
    unsupported: list[str]
    tables: list[DumpedTable]


def _compute_digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def rename_tables(table: PhysicalTable, rename: Callable[[str], str]) -> PhysicalTable:
    """Apply `rename` to the table's name, and to the table names in its foreign keys."""
    name = rename(table.name)
    keys = (replace(key, table=name, parent=rename(key.parent)) for key in table.foreign_keys)
    return replace(table, name=name, foreign_keys=tuple(keys))


def serialize_manifest(manifest: Manifest) -> str:
    content = {"format_version": FORMAT_VERSION} | manifest.model_dump(mode="json", exclude_defaults=True)
    return json.dumps(content | {"sha256": _compute_digest(content)}, indent=1, ensure_ascii=False) + "\n"


def read_manifest(directory: Path) -> Manifest:
    path = directory / NAME
    with translate_read_errors(path):
        try:
            return _parse_manifest(path.read_bytes(), path)
        except FileNotFoundError:
            raise InputError(
                f"{directory} has no {NAME}, so it is not a finished dump.",
                "Create one with dump-tables. For other files, use load-file.",
                id="dump.manifest_missing",
                path=directory,
            ) from None
        except ValueError, KeyError, TypeError:  # pydantic's ValidationError is a ValueError
            cause = f"{path} is truncated, or is not a dump's manifest."
            raise InputError(cause, DAMAGED_DUMP_REMEDY, id="dump.invalid_manifest", path=path) from None


def _parse_manifest(data: bytes, path: Path) -> Manifest:
    content = json.loads(data)
    if content["format_version"] > FORMAT_VERSION:
        cause = f"{path} was written by a newer Subjob."
        raise InputError(cause, "Upgrade Subjob here too.", id="dump.newer_format", path=path)
    check_digest(path, content.pop("sha256"), _compute_digest(content))
    manifest = Manifest.model_validate(content)
    if content["format_version"] == 1:
        for dumped in manifest.tables:
            dumped.structure = rename_tables(dumped.structure, lambda name: str(TableName("", name)))
    return manifest


def check_digest(path: Path, expected: str, actual: str) -> None:
    if actual != expected:
        cause = f"{path} was altered after the dump."
        raise InputError(cause, DAMAGED_DUMP_REMEDY, id="dump.checksum_mismatch", path=path)

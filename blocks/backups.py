"""Protecting the JSON fields of a context's blocks.

If the UI saves a JSON field that is invalid or empty, it removes the field, and the server keeps no history.
So each block gets a keyword that makes the UI refuse invalid JSON. For a field that is erased all the same,
each read of a context updates a backup of those fields, in a Secret block.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import httpx
from prefect.blocks.system import Secret
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from pydantic import SecretStr

from subjob.blocks import storage
from subjob.errors import UsageError
from subjob.prefect_internals import JSON_VALIDATION_FIELD

BACKUP_TYPE = "secret"
_BACKUP_SUFFIX = "--subjob-backup"
# The UI also removes an object that has a form, such as `warehouse`, but only if the user clears each input.
_JSON_FIELDS = (
    *("api_field", "connect_args", "connections", "defaults", "header", "other_tiers"),
    *("secret_substitutions", "secret_var", "services", "var", "var_type"),
)

type BlockData = Mapping[str, Mapping[str, Any]]  # each block's fields, by TYPE/NAME


def delete_backup(context_name: str) -> None:
    storage.delete_block(BACKUP_TYPE, context_name + _BACKUP_SUFFIX)


def delete_orphaned_backups(context_names: Collection[str]) -> None:
    """Delete the backups of contexts that were deleted in the UI, because they hold secrets."""
    with suppress(httpx.HTTPError):  # this login may lack the privilege to delete blocks
        for name in storage.list_block_names(BACKUP_TYPE):
            if name.endswith(_BACKUP_SUFFIX) and name.removesuffix(_BACKUP_SUFFIX) not in context_names:
                storage.delete_block(BACKUP_TYPE, name)


def protect_blocks(context_name: str, blocks: BlockData) -> UsageError | None:
    """Update the backup and return None, or return an error if a field of the backup was erased."""
    try:
        backup = _read_backup(context_name)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.FORBIDDEN:
            raise
        return None  # this login may read the context's blocks, but not its backup
    if erased := _find_erased_fields(backup, blocks):
        names = ", ".join(f"{field} of {block}" for block, fields in erased.items() for field in fields)
        return UsageError(
            f"The context {context_name} has lost the field {names}: it was saved empty or as invalid JSON.",
            f"Run `subjob context restore {context_name}` to get its last good value back. "
            "To empty a field on purpose, set it to {} under Blocks in the UI.",
            id="context.field_erased",
        )
    current = {block: fields for block, data in blocks.items() if (fields := _get_json_fields(data))}
    # This login may lack the privilege to change blocks, or another run may be making the same change.
    with suppress(httpx.HTTPError, ObjectAlreadyExists, ObjectNotFound, ValueError):
        if current != backup:
            # The server hides a Secret's value only if it is a string.
            storage.save_block(Secret(value=SecretStr(json.dumps(current))), context_name + _BACKUP_SUFFIX)
        for block, data in blocks.items():
            if not _is_protected(data):
                _update_block(block, JSON_VALIDATION_FIELD)
    return None


def restore_fields(context_name: str, blocks: BlockData) -> dict[str, list[str]]:
    """Put the erased fields back, and return their names by block."""
    erased = _find_erased_fields(_read_backup(context_name), blocks)
    for block, fields in erased.items():
        _update_block(block, fields)
    return {block: list(fields) for block, fields in erased.items()}


def _is_protected(data: Mapping[str, Any]) -> bool:
    return JSON_VALIDATION_FIELD.keys() <= data.keys()


def _update_block(block: str, fields: Mapping[str, Any]) -> None:
    block_type, _, name = block.partition("/")
    storage.update_block(block_type, name, dict(fields))


def _read_backup(context_name: str) -> BlockData:
    backup = (storage.read_block(BACKUP_TYPE, context_name + _BACKUP_SUFFIX) or {}).get("value", "{}")
    with suppress(AttributeError, TypeError, ValueError):  # someone has edited the backup itself
        return {block: dict(fields) for block, fields in json.loads(backup).items()}
    return {}


def _get_json_fields(data: Mapping[str, Any]) -> dict[str, Any]:
    return {field: data[field] for field in _JSON_FIELDS if data.get(field) and isinstance(data[field], dict)}


def _is_erased(data: Mapping[str, Any], field: str) -> bool:
    """Null is a choice in the form of an optional field."""
    return field not in data or not isinstance(data[field], dict | None)


def _find_erased_fields(backup: BlockData, blocks: BlockData) -> BlockData:
    erased = {
        block: {field: value for field, value in fields.items() if _is_erased(blocks[block], field)}
        for block, fields in backup.items()
        if _is_protected(blocks.get(block, {}))  # otherwise it was deleted, or is a new block of that name
    }
    return {block: fields for block, fields in erased.items() if fields}

"""Reading a context from its blocks on the Prefect server.

The blocks are read as plain data, and not through their classes. The UI saves values that the classes would
refuse, and such a value must fail only the flows that use it.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import sqlalchemy as sa
from prefect.variables import Variable

from subjob.blocks import storage
from subjob.blocks.backups import BlockData, protect_blocks
from subjob.blocks.substitutions import SUBSTITUTIONS_FIELD, Substitutions
from subjob.configuration.keys import (
    flatten_keys,
    format_key_value,
    normalize_key,
    overlay_keys,
    parse_url,
    render_url,
)
from subjob.configuration.settings import CONTEXT_ERROR_KEY, MAX_NAME_LENGTH, Settings
from subjob.errors import UsageError, suggest_name

FORMAT_VERSION = 2  # 2 added secret_substitutions
CONTEXT_TYPE, CONNECTOR_TYPE, SERVICE_TYPE = "subjob-context", "sqlalchemy-connector", "subjob-service"
DEFAULT_CONTEXT_VARIABLE = "subjob_default_context"  # a Prefect variable, so that the UI can change it

# For each field that names another block: the block's type, the prefix of its keys, and its main key.
LINKED_BLOCKS = {
    "api_block": ("subjob-logistics-api", "", "api_base_url"),
    "mail_block": ("subjob-mail", "", "alert_email"),
    "rules_block": ("subjob-loyalty-rules", "rules.", "rules"),
}
# Users choose the names in these fields.
_MAPPING_FIELDS = ("defaults", "var", "var_type", "secret_var", SUBSTITUTIONS_FIELD, "other_tiers", "header")
_INTERNAL_FIELDS = ("format_version", "block_type_slug")
_NON_KEY_FIELDS = {*LINKED_BLOCKS, *_MAPPING_FIELDS, *_INTERNAL_FIELDS, "connections", "services"}
_UI_REMEDY = "Correct it under Blocks in the Prefect UI."


def list_context_names() -> list[str]:
    return storage.list_block_names(CONTEXT_TYPE)


def read_default_context() -> str | None:
    name = Variable.get(DEFAULT_CONTEXT_VARIABLE)
    return name.strip() if isinstance(name, str) else None


def normalize_context_name(context_name: str) -> str:
    name = context_name.strip().lower().replace("_", "-")
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) or len(name) > MAX_NAME_LENGTH:
        remedy = f"Use up to {MAX_NAME_LENGTH} letters, digits and dashes."
        raise UsageError(f"{context_name!r} is not a valid context name.", remedy, id="context.invalid_name")
    return name


def load_context(name: str) -> Settings:
    """An invalid value or a missing block raises no error until it is used."""
    blocks, name = read_blocks(name), normalize_context_name(name)
    context = blocks[f"{CONTEXT_TYPE}/{name}"]
    secret_variables = _get_mapping_field(context, "secret_var", "var.")
    keys = _extract_keys(context)
    for group in ("defaults", "var", "var_type"):
        keys |= _get_mapping_field(context, group, f"{group}.")
    keys |= secret_variables
    origins = dict.fromkeys(keys, f"the block {CONTEXT_TYPE}/{name}")
    urls, problems = {}, {}
    substitutions = Substitutions(context.get(SUBSTITUTIONS_FIELD))
    for block, prefix, main_key in iter_links(context):
        try:
            data = _get_linked_data(blocks, block, substitutions)
            if main_key.startswith("connection."):
                url = substitutions.expand_url(main_key, _read_url(block, data))
                urls[main_key.removeprefix("connection.")] = url
            else:
                keys |= (linked_keys := _extract_keys(data, prefix))
                origins |= dict.fromkeys(linked_keys, f"the block {block}")
        except UsageError as error:
            problems[main_key] = error
    if erasure_error := protect_blocks(name, blocks):
        problems[CONTEXT_ERROR_KEY] = erasure_error
    keys = {key: substitutions.expand(normalize_key(key), text) for key, text in keys.items()}
    settings = Settings(
        connection=urls,
        problems=problems,
        secret_keys=frozenset(secret_variables),
        substituted_secrets=substitutions.secrets,
    )
    return overlay_keys(settings, keys, origins)


def read_blocks(name: str) -> BlockData:
    """Return the fields of the context's block, and of each existing block that it names."""
    context = read_context_block(name)
    blocks = {f"{CONTEXT_TYPE}/{normalize_context_name(name)}": context}
    for block, _, _ in iter_links(context):
        if (data := storage.read_block(*block.split("/", 1))) is not None:
            blocks[block] = data
    return blocks


def iter_links(context: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yield the TYPE/NAME, the key prefix and the main key of each block that the context links to."""
    for field, block in get_linked_block_names(context).items():
        block_type, prefix, main_key = LINKED_BLOCKS[field]
        yield f"{block_type}/{block}", prefix, main_key
    for service, block in get_block_names(context, "services").items():
        yield f"{SERVICE_TYPE}/{block}", f"service.{service}.", f"service.{service}"
    for connection, block in get_block_names(context, "connections").items():
        yield f"{CONNECTOR_TYPE}/{block}", "", f"connection.{connection}"


def read_context_block(name: str) -> dict[str, Any]:
    context = storage.read_block(CONTEXT_TYPE, normalize_context_name(name))
    if context is None:
        names = list_context_names()
        creation_hint = f"Create it with `subjob context save {name} --set KEY=VALUE`."
        remedy = suggest_name(name, names) if names else creation_hint
        if (file := Path("contexts", f"{name}.yaml")).is_file():
            remedy = f"For the file, give its path: {file}."
        raise UsageError(f"There is no context {name}.", remedy, id="context.not_found")
    if (context.get("format_version") or FORMAT_VERSION) > FORMAT_VERSION:
        cause = f"The context {name} was saved by a newer Subjob."
        raise UsageError(cause, "Upgrade Subjob here too.", id="context.newer_format")
    return context


def get_linked_block_names(context: Mapping[str, Any]) -> dict[str, str]:
    return {field: name for field in LINKED_BLOCKS if (name := format_key_value(context.get(field)).strip())}


def get_block_names(context: Mapping[str, Any], field: str) -> dict[str, str]:
    """`field` is connections or services."""
    return {name: block.strip() for name, block in _get_mapping_field(context, field).items()}


def _extract_keys(data: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    fields = {field: value for field, value in data.items() if field not in _NON_KEY_FIELDS}
    keys = dict(flatten_keys(fields, prefix))
    keys |= _get_mapping_field(data, "header", f"{prefix}header.")
    if prefix.startswith("service."):  # an empty field must not clear a key of the Logistics API's block
        keys = {key: text for key, text in keys.items() if text}
    tiers = _get_mapping_field(data, "other_tiers", prefix)
    return keys | {f"{name}_from": score for name, score in tiers.items()}


def _get_mapping_field(context: Mapping[str, Any], field: str, prefix: str = "") -> dict[str, str]:
    values = context.get(field)
    items = values.items() if isinstance(values, Mapping) else ()
    return {prefix + name.strip().lower(): format_key_value(value) for name, value in items}


def _get_linked_data(blocks: BlockData, block: str, substitutions: Substitutions) -> Mapping[str, Any]:
    if block not in blocks:
        raise UsageError(
            f"The context names the block {block}, which does not exist.", _UI_REMEDY, id="block.not_found"
        )
    if name := substitutions.find_undefined_name(str(blocks[block])):  # another context may share the block
        raise UsageError(
            f"The block {block} refers to ${{{name}}}, which is not in the context's Secret Substitutions.",
            "Add it there, under Blocks in the Prefect UI.",
            id="block.undefined_substitution",
        )
    return blocks[block]


def _read_url(block: str, connector: Mapping[str, Any]) -> sa.URL:
    location = f"The block {block}"
    info = connector.get("connection_info")
    try:
        url = _build_url(info) if isinstance(info, Mapping) else parse_url(format_key_value(info), location)
        if url.password and not isinstance(info, Mapping):
            with suppress(httpx.HTTPError):  # this login may lack the privilege to change blocks
                name = block.partition("/")[2]
                storage.update_block(CONNECTOR_TYPE, name, {"connection_info": split_url(url)})
        url = url.update_query_dict(dict(flatten_keys(connector.get("connect_args") or {})))
    except AttributeError, KeyError, TypeError, ValueError:  # their text may quote a password
        cause = f"{location} needs a driver, a port that is a number, and options that are text."
        raise UsageError(cause, _UI_REMEDY, id="connection.invalid_url") from None
    parse_url(render_url(url), location)  # refuses a password in a component that the UI shows
    return url


def split_url(url: sa.URL) -> dict[str, Any]:
    """Return the components as a connector stores them. Only in this form does the UI hide the password."""
    parts = url._asdict() | {"query": dict(url.query)}
    return {"driver": parts.pop("drivername"), **parts}


def _build_url(info: Mapping[str, Any]) -> sa.URL:
    parts: dict[str, Any] = {
        part: format_key_value(info.get(part)).strip() or None
        for part in ("username", "host", "port", "database")
    }
    password, options = info.get("password") or None, info.get("query") or {}
    return sa.URL.create(info["driver"].strip(), password=password, query=options, **parts)

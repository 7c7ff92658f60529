"""Saving and deleting a context's blocks."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from prefect.variables import Variable
from prefect_sqlalchemy import ConnectionComponents, SqlAlchemyConnector
from pydantic import BaseModel

from subjob.blocks import backups, storage
from subjob.blocks.context import ContextSettings, SubjobContext
from subjob.blocks.context_reader import (
    CONNECTOR_TYPE,
    CONTEXT_TYPE,
    DEFAULT_CONTEXT_VARIABLE,
    FORMAT_VERSION,
    LINKED_BLOCKS,
    SERVICE_TYPE,
    get_block_names,
    get_linked_block_names,
    iter_links,
    list_context_names,
    load_context,
    normalize_context_name,
    read_blocks,
    read_context_block,
    read_default_context,
    split_url,
)
from subjob.blocks.services import LogisticsApi, LoyaltyRules, MailServer, SubjobService
from subjob.blocks.substitutions import SUBSTITUTIONS_FIELD, Substitutions
from subjob.configuration.keys import (
    apply_keys,
    list_keys,
    list_other_keys,
    normalize_key,
    parse_url,
    render_url,
)
from subjob.configuration.levels import get_default_log_level
from subjob.configuration.masking import MASK, is_secret, list_secrets, mask_settings
from subjob.configuration.secret_patterns import find_secrets
from subjob.configuration.sections import has_key, parse_section
from subjob.configuration.services import KEY_ALIASES, ServiceSettings, get_service_name, reveal_secret
from subjob.configuration.settings import CONTEXT_ERROR_KEY, NO_CONTEXT, MailSettings, Settings
from subjob.customer360.rules import Rules
from subjob.customer360.settings import ApiSettings
from subjob.errors import UsageError

_DEFAULT_SERVICE = ServiceSettings()
_LINKED_CLASSES: dict[str, tuple[type[Block], type[BaseModel]]] = {
    "api_block": (LogisticsApi, ApiSettings),
    "mail_block": (MailServer, MailSettings),
    "rules_block": (LoyaltyRules, Rules),
}


def save_context(
    name: str, keys: Mapping[str, str | None], substituted_secrets: Mapping[str, list[str]] | None = None
) -> list[str]:
    """Create the context, or change just these keys of it. Nothing is saved unless every key is valid.

    A block whose values don't change is kept, so a context still shares one that was chosen in the UI.
    A masked secret keeps its saved value. Returns the keys that were masked and have no saved value.
    `substituted_secrets` has the secrets that environment variables put into each key.
    """
    name = normalize_context_name(name)
    if name == NO_CONTEXT:
        cause = f"The name {NO_CONTEXT} is reserved for runs without a context."
        raise UsageError(cause, "Choose another.", id="context.reserved_name")
    saved = storage.read_block(CONTEXT_TYPE, name) or {}
    old = load_context(name) if saved else apply_keys(Settings(), {"log_level": get_default_log_level(name)})
    old.check(CONTEXT_ERROR_KEY)  # saving would replace the backup of an erased field
    keys, unknown_secrets = _remove_masks({normalize_key(key): keys[key] for key in keys}, old)
    new = apply_keys(_clear_missing_block_errors(old, keys), keys)
    from subjob.databases import make_path_absolute  # slow to import, and loading a context doesn't need it

    new = new.model_copy(
        update={
            "connection": {alias: make_path_absolute(url) for alias, url in new.connection.items()},
            "substituted_secrets": old.substituted_secrets | dict(substituted_secrets or {}),
        }
    )
    substitutions = Substitutions(saved.get(SUBSTITUTIONS_FIELD), list_secrets(new))
    changed_keys = _find_changed_keys(old, new, substitutions)

    links, services = get_linked_block_names(saved), get_block_names(saved, "services")
    connectors = {
        alias: block
        for alias, block in get_block_names(saved, "connections").items()
        if alias in new.connection or f"connection.{alias}" in new.problems  # a bad one can be corrected
    }
    connections = {*connectors, *new.connection}
    for kind, names in {"connections": connections, "services": set(new.service_names)}.items():
        if len({_build_block_name(name, alias) for alias in names}) < len(names):
            cause = f"Two {kind}' names differ only in - and _."
            raise UsageError(cause, "Rename one of them.", id="context.block_name_collision")
    context_block = substitutions.hide_in_block(SubjobContext(**_build_context_fields(new, substitutions)))
    changed = _build_changed_blocks(new, changed_keys, links)
    if "api_block" in changed:  # the server reads the mail block itself, so that one has no placeholders
        changed["api_block"] = substitutions.hide_in_block(changed["api_block"])
    changed_services = _build_changed_services(old, new, changed_keys, keys)

    links |= {field: storage.save_block(block, name) for field, block in changed.items()}
    for alias, url in new.connection.items():
        if (key := f"connection.{alias}") in changed_keys:
            components = ConnectionComponents(**split_url(substitutions.hide_in_url(key, url)))
            connectors[alias] = storage.save_block(
                SqlAlchemyConnector(connection_info=components), _build_block_name(name, alias)
            )
    for alias, block in changed_services.items():
        block = block and substitutions.hide_in_block(block, f"service.{alias}.")
        services[alias] = storage.save_block(block, _build_block_name(name, alias)) if block else ""
    services = {alias: block for alias, block in services.items() if block}
    replaced_secrets = _collect_secrets(old.substituted_secrets) - _collect_secrets(substitutions.secrets)
    secrets = {label: value for label, value in substitutions.values.items() if value not in replaced_secrets}
    fields = links | {
        "connections": connectors,
        "services": services,
        SUBSTITUTIONS_FIELD: SecretDict(secrets),
        "format_version": FORMAT_VERSION,
    }
    backups.delete_backup(name)  # a field that this removes is not an erased one
    storage.save_block(context_block.model_copy(update=fields), name)
    backups.protect_blocks(name, read_blocks(name))
    _delete_unused_blocks(_list_generated_blocks(name, saved) - _list_generated_blocks(name, fields))
    return unknown_secrets


def restore_context(name: str) -> dict[str, list[str]]:
    """Put back the fields that the UI has erased, and return their names by block."""
    restored: dict[str, list[str]] = {}
    # A restored field may name further blocks.
    while fields := backups.restore_fields(normalize_context_name(name), read_blocks(name)):
        restored |= fields
    return restored


def prune_context(name: str, retained_keys: Iterable[str]) -> list[str]:
    """Give every other key the value that it has in a new context, and return those that changed."""
    before = load_context(name)
    other_keys = list_other_keys(before, retained_keys)
    defaults = {"log_level": get_default_log_level(normalize_context_name(name))}
    save_context(name, {key: defaults.get(key) for key in other_keys})
    old, new = list_keys(before), list_keys(load_context(name))
    return sorted(key for key in {*other_keys, *old} if old.get(key) != new.get(key))


def delete_context(name: str) -> None:
    """Delete the context and the blocks that were created for it, unless another context uses them."""
    name = normalize_context_name(name)
    backups.delete_orphaned_backups(list_context_names())  # this context may have been deleted in the UI
    generated_blocks = _list_generated_blocks(name, read_context_block(name))
    generated_blocks |= {f"{block_type}/{name}" for block_type, _, _ in LINKED_BLOCKS.values()}
    storage.delete_block(CONTEXT_TYPE, name)
    backups.delete_backup(name)
    _delete_unused_blocks(generated_blocks)
    if read_default_context() == name:
        set_default_context(None)


def set_default_context(name: str | None) -> None:
    if name is None:
        Variable.unset(DEFAULT_CONTEXT_VARIABLE)
    else:
        Variable.set(DEFAULT_CONTEXT_VARIABLE, name, overwrite=True)


def _remove_masks(keys: Mapping[str, str | None], old: Settings) -> tuple[dict[str, str | None], list[str]]:
    """Return the keys without the masks of `context show`, and the masked keys that have no saved secret."""
    unmasked, unresolved_keys, masked = dict(keys), [], mask_settings(old)
    for key, text in keys.items():
        if not text or MASK not in text:
            continue
        if text == masked.get(key):
            del unmasked[key]
        elif text == MASK and (key in old.secret_keys or is_secret(key, text)):
            del unmasked[key]
            unresolved_keys += [] if key in old.keys else [key]
        elif key.startswith("connection.") and (url := parse_url(text, key)).password == MASK:
            saved_url = old.connection.get(key.removeprefix("connection."))
            password = saved_url.password if saved_url else None
            unmasked[key] = render_url(url._replace(password=password))
            unresolved_keys += [] if password else [key]
        elif MASK in masked.get(key, "") and masked[key] != MASK:
            cause = f"{key} was changed, and has {MASK} in place of a secret."
            raise UsageError(cause, "Give its complete value.", id="context.masked_value", parameter=key)
        elif key.endswith("url") or MASK in find_secrets(key, text):
            del unmasked[key]
            unresolved_keys.append(key)
    return unmasked, unresolved_keys


def _collect_secrets(secrets: Mapping[str, list[str]]) -> set[str]:
    return set(chain.from_iterable(secrets.values()))


def _find_changed_keys(old: Settings, new: Settings, substitutions: Substitutions) -> set[str]:
    """A key whose value stays also changes if it has a secret that its block shows in clear."""
    old_keys, new_keys = list_keys(old), list_keys(new)
    passwords = {url.password for url in new.connection.values()}
    exposed_keys = {
        key
        for key, secrets in substitutions.secrets.items()
        if not is_secret(key, "") and set(secrets) - passwords - set(old.substituted_secrets.get(key, ()))
    }
    return {key for key, _ in old_keys.items() ^ new_keys.items()} | exposed_keys


def _clear_missing_block_errors(settings: Settings, keys: Iterable[str]) -> Settings:
    """Setting a key of a block that was deleted creates the block again."""
    missing = {key for _, _, key in LINKED_BLOCKS.values()}
    missing |= {f"service.{get_service_name(key)}" for key in keys}
    problems = {key: problem for key, problem in settings.problems.items() if key not in missing}
    return settings.model_copy(update={"problems": problems})


def _build_changed_blocks(
    new: Settings, changed_keys: set[str], links: Mapping[str, str]
) -> dict[str, Block]:
    if "logistics" in map(get_service_name, changed_keys):  # the URL may have been in the service's block
        changed_keys = changed_keys | {"api_base_url"}
    blocks = {}
    for field, (block_class, model) in _LINKED_CLASSES.items():
        prefix = LINKED_BLOCKS[field][1]
        block_keys = (key.removeprefix(prefix) for key in changed_keys if key.startswith(prefix))
        if field not in links or any(has_key(model, key) for key in block_keys):
            blocks[field] = block_class(**dict(parse_section(model, new.keys, new.origins, prefix)))
    return blocks


def _build_changed_services(
    old: Settings, new: Settings, changed_keys: set[str], requested_keys: Iterable[str]
) -> dict[str, Block | None]:
    """Return the new block of each changed service, or None if it no longer needs one."""
    repaired_keys = {key for key in requested_keys if f"service.{get_service_name(key)}" in old.problems}
    blocks: dict[str, Block | None] = {}
    for name in filter(None, map(get_service_name, changed_keys | repaired_keys)):
        settings = new.parse_service_settings(name)
        fields = {field: value for field, value in settings if f"service.{name}.{field}" not in KEY_ALIASES}
        fields["header"] = {header: reveal_secret(value) for header, value in settings.header.items()}
        is_set = any(value != getattr(_DEFAULT_SERVICE, field) for field, value in fields.items())
        blocks[name] = SubjobService(**fields) if is_set else None
    return blocks


def _build_context_fields(settings: Settings, substitutions: Substitutions) -> dict[str, Any]:
    """Paths become absolute, because a worker runs in a temporary directory."""
    fields = {
        name: value.expanduser().absolute() if isinstance(value, Path) else value
        for name, value in settings.section(ContextSettings)
    }
    secret_variables = {
        name: text
        for name, text in settings.var.items()
        if f"var.{name}" in settings.secret_keys | substitutions.secrets.keys() or is_secret(name, text)
    }
    plain_variables = {name: text for name, text in settings.var.items() if name not in secret_variables}
    return fields | {"var": plain_variables, "secret_var": secret_variables}


def _build_block_name(context_name: str, name: str) -> str:
    return f"{context_name}--{name.replace('_', '-')}"


def _list_generated_blocks(context_name: str, context: Mapping[str, Any]) -> set[str]:
    """Return the TYPE/NAME that a block created for each connection and service would have."""
    fields = {CONNECTOR_TYPE: "connections", SERVICE_TYPE: "services"}
    names = {slug: get_block_names(context, field) for slug, field in fields.items()}
    return {f"{slug}/{_build_block_name(context_name, name)}" for slug in names for name in names[slug]}


def _delete_unused_blocks(blocks: set[str]) -> None:
    for name in list_context_names() if blocks else ():
        blocks -= {block for block, _, _ in iter_links(storage.read_block(CONTEXT_TYPE, name) or {})}
    for block in blocks:
        storage.delete_block(*block.split("/", 1))

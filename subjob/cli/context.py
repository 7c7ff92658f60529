"""`subjob context`: saving, showing, checking and deleting contexts."""

from collections.abc import Iterable
from contextlib import nullcontext
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from subjob.cli.options import REPEATED, Flag, Overrides, connect_to_server, open_context, parse_key_values
from subjob.cli.printing import print_line
from subjob.configuration.context_files import (
    ImportedKeys,
    format_properties,
    is_context_file,
    load_context_file,
    read_context_file,
)
from subjob.configuration.masking import mask, mask_keys, mask_settings, register_secret
from subjob.errors import Code, SubjobError, UsageError
from subjob.flows import list_flow_names
from subjob.projects.catalogue import load_built_in_job

context = App(name="context", version_flags=[])


@context.command
def save(
    name: str,
    /,
    *,
    file: Annotated[Path | None, Parameter(name="--from")] = None,
    values: Annotated[list[str] | None, REPEATED, Parameter(name="--set")] = None,
    unset: Annotated[list[str] | None, REPEATED, Parameter(metavar="KEY")] = None,
    prune: Flag = False,
    default: Flag = False,
) -> None:
    """Create a context, or change just the keys given.

    Args:
        name: Such as dev or prod.
        file: Take keys from YAML, a Talend context (.properties) or a Hop environment (.json).
        values: Set a key.
        unset: Restore a key's default.
        prune: Also remove the saved keys that the file does not have.
        default: Use this context when a run names none.
    """
    if prune and not file:
        cause = "--prune compares the context with a file."
        raise UsageError(cause, "Name the file with --from.", id="parameter.missing", parameter="--from")
    imported = read_context_file(file) if file else ImportedKeys()
    keys = imported.keys | {key.lower(): value for key, value in parse_key_values(values, "--set").items()}
    mask_keys(keys)
    for secret in chain.from_iterable(imported.substituted_secrets.values()):
        register_secret(secret)
    _check_defaults(keys)
    with connect_to_server():
        from subjob.blocks.context_reader import normalize_context_name
        from subjob.blocks.context_writer import prune_context, save_context, set_default_context

        masked = save_context(name, keys | dict.fromkeys(unset or ()), imported.substituted_secrets)
        removed = prune_context(name, [*keys, *imported.encrypted]) if prune else []
        if default:
            set_default_context(normalize_context_name(name))
    print_line(f"Saved the context {name}. Try it with: subjob context check {name}")
    if removed:
        print_line(f"Removed, because the file does not have them: {', '.join(removed)}")
    if imported.variables:
        print_line(f"Kept as variables, because they are not Subjob's keys: {', '.join(imported.variables)}")
    if unreadable := [key for key in imported.encrypted if key not in keys] + masked:
        flags = " ".join(f"--set {key}=…" for key in unreadable)
        print_line(
            f"Encrypted or masked secrets were skipped. Set them with: subjob context save {name} {flags}"
        )


@context.command(name="list")
def list_contexts() -> None:
    """List the contexts."""
    with connect_to_server():
        from subjob.blocks.backups import delete_orphaned_backups
        from subjob.blocks.context_reader import list_context_names, read_default_context

        default, names = read_default_context(), list_context_names()
        delete_orphaned_backups(names)
    lines = [f"{name} (default)" if name == default else name for name in names]
    print_line(
        "\n".join(lines)
        or "There are no contexts yet. Create one with: subjob context save NAME --set KEY=VALUE"
    )


@context.command
def show(name: str, /) -> None:
    """Print a context's keys as a .properties file, with its secrets masked."""
    if is_context_file(name):
        settings = load_context_file(name)
    else:
        with connect_to_server():
            from subjob.blocks.context_reader import load_context

            settings = load_context(name)
    keys = mask_settings(settings)
    for key, problem in settings.problems.items():
        print(mask(f"# {key} can't be used. {' '.join(problem.cause.split())}"))
    print(format_properties(keys))


@context.command
def check(name: str, /, *, context_param: Overrides = None) -> int:
    """Try each connection, privilege, file, directory, the API and the mail server. It changes nothing."""
    from subjob.cli.checks import iter_checks
    from subjob.services.file_stores import use_stores

    highest_code: int = Code.SUCCESS
    run_context = open_context(name, context_param)
    settings = run_context.settings
    with connect_to_server() if settings.alert_blocks else nullcontext():
        for subject, run_check in iter_checks(run_context):
            try:
                with use_stores(settings):
                    print_line(f"ok      {subject}: {run_check()}")
            except SubjobError as error:
                print_line(f"FAILED  {subject}: {error}".replace("\n", "\n        "), "red")
                highest_code = max(highest_code, error.code)
    if not (settings.alert_email or settings.alert_blocks):
        print_line("note    alerts: a failed run alerts nobody. Set alert_email or alert_blocks.")
    return highest_code


@context.command
def restore(name: str, /) -> None:
    """Put back the last good value of each JSON field that was erased in the UI."""
    with connect_to_server():
        from subjob.blocks.context_writer import restore_context

        restored = restore_context(name)
    lines = [f"Restored {', '.join(fields)} of {block}." for block, fields in restored.items()]
    print_line("\n".join(lines) or f"No field of the context {name} was erased.")


@context.command
def delete(name: str, /) -> None:
    """Delete a context, with the blocks that were created for it."""
    with connect_to_server():
        from subjob.blocks.context_writer import delete_context

        delete_context(name)
    print_line(f"Deleted the context {name}.")


def _check_defaults(keys: Iterable[str]) -> None:
    """A default may be for a user's own job, so only a misspelt built-in parameter is refused."""
    if names := [key.removeprefix("defaults.") for key in keys if key.startswith("defaults.")]:
        known_names = {
            name for flow in list_flow_names() for name in load_built_in_job(flow).parameters.properties
        }
        for name in set(names) - known_names:
            if matches := get_close_matches(name, known_names, n=1, cutoff=0.85):
                cause = f"No flow has a parameter {name}."
                remedy = f"Did you mean defaults.{matches[0]}?"
                raise UsageError(cause, remedy, id="parameter.unknown", parameter=name)

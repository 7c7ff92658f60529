"""Matching a source's columns with those of a table."""

from collections.abc import Callable, Collection, Sequence
from hashlib import sha256

from subjob.databases import Database
from subjob.errors import InputError, suggest_name
from subjob.files.headers import normalize_name
from subjob.schemas.physical import PhysicalColumn, PhysicalTable
from subjob.sources import Source


def truncate_identifier(db: Database, name: str) -> str:
    """Shorten `name` to the engine's limit. The result is deterministic, so later loads find the column."""
    if db.ddl.is_valid_name(name):
        return name
    suffix = "_" + sha256(normalize_name(name).encode()).hexdigest()[:6]
    lengths = range(min(len(name), 200), 0, -1)
    longest = next((length for length in lengths if db.ddl.is_valid_name(name[:length] + suffix)), 0)
    is_too_long = longest and not db.ddl.is_valid_name(name[:longest] + "x" * (len(name.encode()) - longest))
    return name[:longest] + suffix if is_too_long else name


def find_columns(
    names: Sequence[str], columns: dict[str, str], source: Source, kind: str = "key column"
) -> tuple[str, ...]:
    """Return the table's names for the columns that a user gave, in any case and spacing."""
    known = {name: name for name in columns.values()} | columns
    folded_names = {normalize_name(name): column for name, column in known.items()}
    column_names = tuple(known.get(name) or folded_names.get(normalize_name(name), name) for name in names)
    for part in source.get_parts():
        present = [columns[name] for name in part.table.names]
        if missing := [name for name in column_names if name not in present]:
            raise InputError(
                f"{part.name} has no {kind} {missing[0]}.",
                suggest_name(missing[0], present),
                id="column.not_found",
                column=missing[0],
            )
    return column_names


def check_renamed_columns(
    source: Source,
    columns: dict[str, str],
    stored: PhysicalTable | None,
    ignored: Collection[str] = (),
    is_optional: Callable[[str], bool] = lambda name: False,
) -> None:
    """A source that lacks one column and brings another has probably renamed it."""
    fields = stored.fields if stored else ()
    known = {field.name for field in fields}
    expected = [field.name for field in fields if not (_is_auto_filled(field) or field.name in ignored)]
    for part in source.get_parts():
        names = [columns[name] for name in part.table.names]
        added = [name for name in names if name not in known]
        if added and (missing := [name for name in expected if name not in names and not is_optional(name)]):
            owner_text = f"The table {stored.name}" if stored else "An earlier file"
            raise InputError(
                f"{part.name} has the new column {', '.join(added)}, but it lacks {', '.join(missing)}. "
                f"{owner_text} has that column, and its values would be missing.",
                f'If the column was renamed, set rename to {{"{added[0]}": "{missing[0]}"}} for a file, '
                "or rename it in the table. If they are different columns, set force to true.",
                id="column.probably_renamed",
                column=missing[0],
            )
        if not known:
            known, expected = set(names), names


def _is_auto_filled(field: PhysicalColumn) -> bool:
    return field.serial or field.generated or bool(field.default and field.default.form != "value")

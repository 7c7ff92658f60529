"""A tables file: which tables, columns and rows to take from a source, and their names in the target."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from subjob.configuration.error_locations import locate_errors
from subjob.configuration.yaml_files import parse_yaml, read_content
from subjob.errors import UsageError, suggest_name
from subjob.schemas.names import TableName, match_name
from subjob.schemas.physical import PhysicalTable

_EXAMPLE = (
    'It should hold `tables:`, and under that lines such as `"*": {}` and `staff: {exclude: [password]}`.'
)
_LIST_KEYS = ("columns", "exclude")
_TEXT_KEYS = ("skip", "where", "name", "since")


@dataclass(frozen=True)
class TableRule:
    """The columns and rows to read from one table. By default, all of them."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()  # these must exist, so that a typo or a new name can't let one through
    exclude_if_present: Sequence[str] = ()  # from a glob's entry, for columns that the table may get later
    where: str = ""
    name: str = ""  # in the target, if it differs
    since: str = ""  # the column by which copy-tables reads only the changed rows

    @property
    def omissions(self) -> frozenset[str]:
        """Whether the copy lacks `columns`, `rows`, both or neither."""
        return frozenset(compress(("columns", "rows"), (self.columns or self.exclude, self.where)))

    def select_columns(self, table: PhysicalTable) -> PhysicalTable:
        excluded_names = (*(table[name].name for name in self.exclude), *self.exclude_if_present)
        excluded = {name.casefold() for name in excluded_names}
        selected = (table[name].name for name in self.columns or table.names)
        if not (remaining := [name for name in selected if name.casefold() not in excluded]):
            raise UsageError(
                f"All the columns of {table.name} are excluded.",
                "Skip the table instead.",
                id="tables_file.all_columns_excluded",
                table=table.name,
            )
        return table.select_columns(remaining)


@dataclass(frozen=True)
class TablesFile:
    entries: Mapping[str, TableRule | None]  # by name or glob; None skips the table
    target_schema: str = ""

    def resolve_rules(
        self, matches: Mapping[str, Sequence[str]], describe: Callable[[str], PhysicalTable]
    ) -> dict[str, TableRule]:
        """Return the rule of each table that is not skipped. `matches` has the tables of each entry."""
        entries: dict[str, list[str]] = {}
        for entry, tables in matches.items():
            for table in tables:
                entries.setdefault(table, []).append(entry)
        best_entries = {table: self._choose_most_specific(table, entries[table]) for table in sorted(entries)}
        rules: dict[str, TableRule] = {}
        for entry, rule in self.entries.items():
            if rule:
                described = [describe(table) for table in best_entries if best_entries[table] == entry]
                rules |= {table.name: self._resolve_rule(entry, rule, table) for table in described}
                if rule.exclude and _is_glob(entry):
                    _check_columns_exist(entry, rule, map(describe, matches[entry]))
        for table, rule in rules.items():
            for glob in entries[table]:
                if (overridden := self.entries[glob]) and overridden.exclude and not rule.columns:
                    selected = rule.select_columns(describe(table))
                    _check_not_included(glob, overridden, best_entries[table], selected)
        return rules

    def _choose_most_specific(self, table: str, entries: list[str]) -> str:
        *others, best = sorted(entries, key=_get_specificity)
        for other in others:
            is_tie = _get_specificity(other) == _get_specificity(best)
            if is_tie and self.entries[other] != self.entries[best]:
                raise UsageError(
                    f"In the tables file, {other} and {best} both match {table}, and are equally specific.",
                    f"Add an entry with the exact name {table}.",
                    id="tables_file.ambiguous_entries",
                    table=table,
                )
        return best

    def _resolve_rule(self, entry: str, rule: TableRule, table: PhysicalTable) -> TableRule:
        if _is_glob(entry):
            present = tuple(name for name in rule.exclude if match_name(name, table.names))
            rule = replace(rule, exclude=present, exclude_if_present=rule.exclude)
        rule.select_columns(table)  # checks the names of the columns
        original, requested = TableName.parse(table.name), TableName.parse(rule.name)
        schema = requested.schema or self.target_schema or original.schema
        name = TableName(schema, requested.name or original.name)
        return replace(rule, name="" if name == original else str(name))


def _check_columns_exist(glob: str, rule: TableRule, tables: Iterable[PhysicalTable]) -> None:
    known = {name.casefold(): name for table in tables for name in table.names}
    if unknown := [name for name in rule.exclude if name.casefold() not in known]:
        raise UsageError(
            f"No table that matches {glob} has a column {unknown[0]}.",
            suggest_name(unknown[0], known.values()),
            id="column.not_found",
            column=unknown[0],
        )


def _check_not_included(glob: str, rule: TableRule, best_entry: str, selected: PhysicalTable) -> None:
    """An entry that was written for a filter or a new name must not let a password through by accident."""
    excluded = {name.casefold() for name in rule.exclude}
    if leaked := [name for name in selected.names if name.casefold() in excluded]:
        raise UsageError(
            f"In the tables file, {glob} excludes {leaked[0]}, "
            f"but the entry {best_entry} includes it for {selected.name}.",
            f"Exclude it under {best_entry} too. To include it, list it in that entry's columns.",
            id="tables_file.exclusion_overridden",
            table=selected.name,
            column=leaked[0],
        )


def _is_glob(entry: str) -> bool:
    return any(character in entry for character in "*?[")


def _get_specificity(entry: str) -> tuple[bool, int]:
    """A name beats every glob. Of two globs, the one with more fixed characters wins."""
    name = TableName.parse(entry).name
    return (False, len(name) - name.count("*") - name.count("?")) if _is_glob(entry) else (True, 0)


def check_unique_names(names: Mapping[str, str], target_name: str) -> None:
    """`names` maps each source table to its target name."""
    seen: dict[str, str] = {}
    for table, name in names.items():
        if (other := seen.setdefault(name, table)) != table:
            raise UsageError(
                f"{other} and {table} would both be {name} in {target_name}.",
                "Select only one of them, or give one another name in a tables_file.",
                id="table.duplicate_name",
                table=name,
            )


def read_tables_file(path: Path) -> TablesFile:
    document = parse_yaml(read_content(path), path, _EXAMPLE)
    with locate_errors(f"the tables file {path}", path=path):
        return _parse_document(document)


def _parse_document(document: Any) -> TablesFile:
    settings = _parse_settings("the file", document, ["target_schema", "tables"])
    if not settings.get("tables") or not isinstance(settings["tables"], dict):
        raise UsageError("There are no tables.", _EXAMPLE, id="tables_file.no_tables")
    entries = {name: _parse_entry(name, entry) for name, entry in settings["tables"].items()}
    return TablesFile(entries, _parse_text("the file", "target_schema", settings.get("target_schema", "")))


def _parse_entry(table: str, entry: Any) -> TableRule | None:
    settings = _parse_settings(table, entry, [*_LIST_KEYS, *_TEXT_KEYS])
    columns, exclude = (_parse_names(table, key, settings.get(key, [])) for key in _LIST_KEYS)
    skip, where, name, since = (_parse_text(table, key, settings.get(key, "")) for key in _TEXT_KEYS)
    if "columns" in settings and not columns:
        raise _build_value_error("columns", f"columns of {table} is empty.", "List them, or skip the table.")
    if skip.lower() not in ("", "true", "false"):
        raise _build_value_error("skip", f"skip is {skip} for {table}.", "It takes true or false.")
    if name and _is_glob(table):
        raise _build_value_error("name", f"The glob {table} has a name.", "Give each renamed table an entry.")
    if skip.lower() == "true":
        return None
    return TableRule(columns, exclude, where=where, name=name, since=since)


def _parse_settings(section: str, value: Any, known: list[str]) -> dict[str, Any]:
    if value and not isinstance(value, dict):
        raise _build_value_error(None, f"The settings of {section} must be a mapping.")
    for key in value or ():
        if key not in known:
            raise UsageError(
                f"{key} is not a setting of {section}.",
                f"{suggest_name(key, known)} Put a condition that has a comma in quotes.",
                id="tables_file.unknown_key",
                parameter=key,
            )
    return value or {}


def _parse_text(section: str, key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _build_value_error(key, f"{key} of {section} takes a single value.")
    return value.strip()


def _parse_names(section: str, key: str, value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(filter(None, (_parse_text(section, key, item) for item in items)))


def _build_value_error(key: str | None, cause: str, remedy: str = _EXAMPLE) -> UsageError:
    return UsageError(cause, remedy, id="tables_file.invalid_value", parameter=key)

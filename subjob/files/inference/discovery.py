"""Discovering the schema of files that have none."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from subjob.errors import InputError, UsageError, suggest_name
from subjob.files.batches import FileTable
from subjob.files.headers import make_unique_names, normalize_name
from subjob.files.inference.column_types import TypeInference
from subjob.files.inference.text_profile import MistypedColumn
from subjob.files.options import FileOptions
from subjob.schemas import Column, Schema


def discover_schema(
    tables: Sequence[FileTable], options: FileOptions, known_names: Collection[str] = ()
) -> Schema:
    """Return a schema that holds every column and value of `tables`, except the columns `known_names`."""
    known_keys = set(map(normalize_name, known_names))
    if tables[0].schema and all(table.schema == tables[0].schema for table in tables):
        declared = [column for column in tables[0].schema if normalize_name(column.name) not in known_keys]
        return _apply_types(declared, tables[0], options)
    inferences: dict[str, TypeInference] = {}
    used_keys = set()
    for table in tables:
        names = make_unique_names(table.headers)
        keys, columns = _build_column_keys(names), {}
        for position, key in enumerate(keys):
            if normalize_name(key) not in known_keys:
                columns[position] = inferences.setdefault(key, TypeInference(names[position], options))
        # A column with neither a header nor a value is only a stray delimiter or a margin.
        used_keys |= {keys[position] for position in columns if table.headers[position].strip()}
        used_keys |= {keys[position] for position in _feed_inferences(table, columns)}
    mistyped = filter(None, (inference.find_mistyped() for inference in inferences.values()))
    declared_keys = set(map(normalize_name, options.types))
    _refuse_mistyped([column for column in mistyped if normalize_name(column.name) not in declared_keys])
    inferred = [inference.build_column() for key, inference in inferences.items() if key in used_keys]
    return _apply_types(inferred, tables[0], options)


def _apply_types(columns: list[Column], table: FileTable, options: FileOptions) -> Schema:
    names = [column.name for column in columns]
    for name, type_text in options.types.items():
        indices = [
            index for index, other in enumerate(names) if normalize_name(other) == normalize_name(name)
        ]
        if not indices and table.header_row is not None:  # records may lack an optional field
            raise UsageError(
                f"types names the column {name}, which {table.location} lacks.",
                suggest_name(name, names),
                id="column.not_found",
                parameter="types",
                column=name,
                path=table.path,
            )
        for index in indices:
            columns[index] = replace(Schema.parse(f"value {type_text}")["value"], name=columns[index].name)
    return Schema(columns)


def _refuse_mistyped(columns: list[MistypedColumn]) -> None:
    if columns:
        types = {column.name: "date" if column.is_date else "decimal(18,2)" for column in columns}
        raise InputError(
            " ".join(column.describe() for column in columns),
            f"Pass a schema, or types such as types={types!r}. Rows that don't fit are then rejected. "
            "To read the values as they are, give the type 'text'.",
            id="column.mistyped",
            column=columns[0].name,
            count=len(columns),
        )


def _build_column_keys(names: list[str]) -> list[str]:
    """The keys match the same column across several files."""
    folded = list(map(normalize_name, names))
    counts = Counter(folded)
    return [key if counts[key] == 1 else name for key, name in zip(folded, names, strict=True)]


def _feed_inferences(table: FileTable, columns: dict[int, TypeInference]) -> set[int]:
    """Pass the values at these positions to the type inference. Return the positions that have values."""
    filled_positions: set[int] = set()
    if table.schema:
        for position, column in columns.items():
            column.add_declared(table.schema.columns[position], table.location)
        return filled_positions
    for cells in table.scan(list(columns)) if columns else ():
        for index, (position, column) in enumerate(columns.items()):
            text = cells.columns[index]
            if text.null_count < len(text) and not column.is_complete:
                filled_positions.add(position)
                column.add_cells(table, cells, index)
        if all(column.is_complete for column in columns.values()):
            break
    return filled_positions

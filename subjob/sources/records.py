"""Records that name their own fields and can be fetched only once, such as those of an API, as a source."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, override

import pyarrow as pa

from subjob.files.batches import Cells, FileTable, MalformedRow
from subjob.files.formats.records import BATCH_RECORDS, CellFile, Record, build_cells, check_names
from subjob.files.headers import normalize_name, rename_headers
from subjob.files.options import FileOptions
from subjob.schemas import Column, Schema, Type
from subjob.schemas.text import is_full_match
from subjob.sources.files import TabularSource

_TIMESTAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?"
# With another offset, a timestamp stays text, because a column for instants would lose the local time.
_TYPES = {
    Type.TIMESTAMPTZ: (_TIMESTAMP + r"(?:Z|\+00:?00)", pa.timestamp("us", "UTC")),
    Type.TIMESTAMP: (_TIMESTAMP, pa.timestamp("us")),
}


class RecordSpool:
    """Spools flat records as text columns, like those of a file's reader."""

    def __init__(self, source_name: str) -> None:
        self.source_name, self.record_count, self.has_typed_strings = source_name, 0, True
        self.names: dict[str, Any] = {}  # in the order in which they appeared
        self.types: dict[str, Type] = {}  # of the columns that have values, if these are not numbers
        self._file = CellFile()
        self._batch_indexes: list[int] = []
        self._pending: list[Record] = []

    def add(self, fields: dict[str, Any]) -> None:
        self.record_count += 1
        self._pending.append((self.record_count, fields))
        if len(self._pending) >= BATCH_RECORDS:
            self.flush()

    def reject(self, fields: list[str], reason: str) -> None:
        self.record_count += 1
        self._pending.append(MalformedRow(self.record_count, fields, reason))

    def add_names(self, names: Iterable[str]) -> None:
        """Add the columns `names`, even if no record has them."""
        self.names |= dict.fromkeys(names)

    def flush(self) -> None:
        batch, self._pending = self._pending, []
        names: dict[str, Any] = {}
        for record in batch:
            if not isinstance(record, MalformedRow) and not record[1].keys() <= names.keys():
                names |= dict.fromkeys(record[1])
        self.add_names(names)
        check_names(self.names, self.source_name)
        if not batch:
            return
        cells = build_cells(self.source_name, batch, list(names))
        for name, text in zip(names, cells.columns, strict=True):
            if text.null_count < len(text) and self.types.get(name) not in (Type.TEXT, Type.BINARY):
                kind = _infer_type(text.drop_null())
                self.types[name] = kind if self.types.get(name, kind) is kind else Type.TEXT
        self._batch_indexes.append(self._file.store(list(names), cells))

    def scan(self, names: Sequence[str]) -> Iterator[Cells]:
        return (self._file.load(index, names) for index in self._batch_indexes)


def _infer_type(text: pa.Array) -> Type:
    for kind, (regex, arrow_type) in _TYPES.items():
        if is_full_match(text[:1], regex) and is_full_match(text, regex):
            try:
                text.cast(arrow_type)
            except pa.ArrowInvalid:  # such as 0000-00-00 00:00:00
                break
            return kind
    return Type.TEXT


class RecordSource(TabularSource):
    """The records of a spool. Their columns get types as those of a JSON file do, and timestamps too."""

    def __init__(
        self,
        spool: RecordSpool,
        schema: Schema | None = None,
        options: FileOptions | None = None,
        origin: str = "",
    ) -> None:
        super().__init__(spool.source_name, schema, options)
        spool.flush()
        self.spool, self._origin = spool, origin

    @property
    @override
    def origin(self) -> str:
        return self._origin if self.is_sparse else ""

    @override
    def _open(self, schema: Schema | None, options: FileOptions) -> list[FileTable]:
        spool, expected = self.spool, schema.names if schema else []
        names = list(spool.names) if spool.record_count or not schema else expected
        # An object that is null in a record has left a column of its own name. It stands for its columns.
        null_objects = tuple(f"{name}." for name in names if name not in spool.types)
        names += [name for name in expected if name.startswith(null_objects) and name not in spool.names]
        objects = {name[:index] for name in names for index, letter in enumerate(name) if letter == "."}
        names = [name for name in names if name in spool.types or name not in objects]
        if spool.record_count:
            names += self._find_omitted_names(names, expected)

        def scan(positions: Sequence[int]) -> Iterator[Cells]:
            return spool.scan([names[position] for position in positions])

        table = FileTable(self.name, names, scan, header_row=None, has_typed_strings=spool.has_typed_strings)
        return [rename_headers(table, options) if spool.record_count else table]

    def _apply_rename(self, names: Iterable[str]) -> dict[str, str]:
        """Return the names that the option `rename` gives these fields, by their normalized form."""
        rename = {normalize_name(old): new for old, new in (self._options.rename or {}).items()}
        new_names = (rename.get(normalize_name(name), name) for name in names)
        return {normalize_name(name): name for name in new_names}

    def _find_omitted_names(self, names: list[str], expected: list[str]) -> list[str]:
        """Return the fields that `rename`, `types` or the schema names, and that no record has."""
        present, renamed = set(self._apply_rename(names)), self._apply_rename(self._options.rename or ())
        omitted = [name for name in expected if normalize_name(name) not in present]
        if not self._declared_schema:
            typed_names = [name for name in self._options.types if normalize_name(name) not in present]
            return typed_names + [name for name in omitted if normalize_name(name) in renamed]
        if len(omitted) == len(expected):  # the schema is for other records, which the reader reports
            return []
        undeclared = present.difference(map(normalize_name, expected))
        return [
            name
            for name in omitted
            if self._declared_schema[name].nullable
            and not self._declared_schema[name].key
            and not any(other.startswith(f"{name}.") for other in names)  # an object that needs keep_json
            and not any(_is_misspelling(normalize_name(name), other) for other in undeclared)
        ]

    def describe_misnamed_columns(self, was_filled: Callable[[str], bool] = lambda name: False) -> str | None:
        """Return a warning if no record has a declared column, and a field that is not declared may be meant.

        If a column `was_filled` by an earlier load, its name was right, so only a similar field counts.
        """
        if not (self._declared_schema and self.spool.record_count):
            return None
        fields = self._apply_rename(self.spool.names)
        null_objects = tuple(f"{name}." for name in self.spool.names if name not in self.spool.types)
        declared_names = self._declared_schema.names
        undeclared_fields = [
            field
            for folded, field in fields.items()
            if folded not in map(normalize_name, declared_names) and f"{field}." not in null_objects
        ]
        names = [
            name
            for name in (declared_names if undeclared_fields else ())
            if normalize_name(name) not in fields
            and not name.startswith(null_objects)
            and (
                any(_is_similar(normalize_name(name), normalize_name(field)) for field in undeclared_fields)
                or not was_filled(name)
            )
        ]
        if not names:
            return None
        return (
            f"No record of {self.name} has {', '.join(names)}, which the schema declares, so the values are "
            f"NULL. The records have the undeclared fields {', '.join(undeclared_fields[:20])}. "
            "If one of these is meant, correct the schema or set rename. If none is, declare them too."
        )

    @override
    def _infer_columns(self, files: list[FileTable], known: Collection[str]) -> Schema:
        rename = self._options.rename or {}
        types = {rename.get(name, name): kind for name, kind in self.spool.types.items()}
        variant_types: dict[str, set[Type]] = {}  # names that differ in case may have become one column
        for name, kind in types.items():
            variant_types.setdefault(name.casefold(), set()).add(kind)

        def refine_type(column: Column) -> Column:
            kinds = variant_types.get(column.name.casefold(), ())
            is_refined = column.type is Type.TEXT and len(kinds) == 1
            is_refined &= normalize_name(column.name) not in map(normalize_name, self._options.types)
            return replace(column, type=next(iter(kinds))) if is_refined else column

        return Schema(map(refine_type, super()._infer_columns(files, known)))


def _is_misspelling(name: str, other: str) -> bool:
    """Whether the names differ only in the order of their letters, or by one missing letter."""
    letters, other_letters = Counter(name), Counter(other)
    difference = list(((letters - other_letters) + (other_letters - letters)).elements())
    return len(difference) <= 1 and all(map(str.isalpha, difference))


def _is_similar(name: str, other: str) -> bool:
    return name in other or other in name

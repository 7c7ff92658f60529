"""The logical type model: the engine-independent columns and schemas that jobs and files use."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

import pyarrow as pa

from subjob.errors import UsageError, suggest_name
from subjob.paths import as_path
from subjob.schemas.date_patterns import DatePattern
from subjob.schemas.declaration import parse_columns
from subjob.schemas.yaml_file import format_columns, read_columns

MAX_DIGITS = 76  # of Arrow's widest decimal


class Type(StrEnum):
    TEXT = "text"
    INTEGER = "integer"  # 32 bits
    BIGINT = "bigint"
    DECIMAL = "decimal"
    FLOAT = "float"  # 64 bits
    BOOLEAN = "boolean"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    BINARY = "binary"


NUMBER_TYPES = (Type.INTEGER, Type.BIGINT, Type.DECIMAL, Type.FLOAT)
DATE_TYPES = (Type.DATE, Type.TIMESTAMP, Type.TIMESTAMPTZ)


def is_binary_type(arrow_type: pa.DataType) -> bool:
    is_variable = arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_variable or pa.types.is_fixed_size_binary(arrow_type)


def build_decimal_type(precision: int, scale: int) -> pa.DataType:
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


_ARROW_TYPES = {
    Type.TEXT: pa.string(),
    Type.INTEGER: pa.int32(),
    Type.BIGINT: pa.int64(),
    Type.FLOAT: pa.float64(),
    Type.BOOLEAN: pa.bool_(),
    Type.DATE: pa.date32(),
    Type.TIME: pa.time64("us"),
    Type.TIMESTAMP: pa.timestamp("us"),
    Type.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    Type.BINARY: pa.binary(),
}

_FROM_ARROW: list[tuple[Callable[[pa.DataType], bool], Type]] = [
    (lambda arrow_type: arrow_type in (pa.int64(), pa.uint32()), Type.BIGINT),
    (pa.types.is_integer, Type.INTEGER),
    (pa.types.is_floating, Type.FLOAT),
    (pa.types.is_boolean, Type.BOOLEAN),
    (pa.types.is_date, Type.DATE),
    (pa.types.is_time, Type.TIME),
    (lambda arrow_type: pa.types.is_timestamp(arrow_type) and arrow_type.tz, Type.TIMESTAMPTZ),
    (pa.types.is_timestamp, Type.TIMESTAMP),
    (is_binary_type, Type.BINARY),
]


@dataclass(frozen=True)
class Column:
    name: str
    type: Type = Type.TEXT
    _: KW_ONLY
    length: int | None = None  # characters of text; the width in a positional file
    precision: int = 38  # a decimal's total number of digits
    scale: int = 0  # a decimal's digits after the point
    nullable: bool = True
    key: bool = False
    pattern: str | None = None  # the format of this date in a file
    decimal: str | None = None  # a file's decimal mark for this number: "." or ","

    def __post_init__(self) -> None:
        if self.type not in list(Type):
            remedy = suggest_name(self.type, Type)
            raise self._build_error("schema.unknown_type", f"the unknown type {self.type}", remedy)
        object.__setattr__(self, "type", Type(self.type))
        if self.type is Type.DECIMAL and not (
            0 <= self.scale <= self.precision and 0 < self.precision <= MAX_DIGITS
        ):
            problem = f"{self.precision} digits, {self.scale} of them after the point"
            remedy = f"Give it a precision from 1 to {MAX_DIGITS}, and a scale that is no greater."
            raise self._build_error("schema.invalid_size", problem, remedy)
        if self.decimal not in (None, ".", ","):
            problem = f"the decimal mark {self.decimal}"
            raise self._build_error("schema.invalid_decimal_mark", problem, 'Use "." or ",".')
        if self.pattern:
            DatePattern(self.pattern)

    def _build_error(self, id: str, problem: str, remedy: str) -> UsageError:
        return UsageError(f"Column {self.name} has {problem}.", remedy, id=id, column=self.name)

    @property
    def type_name(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.type is Type.DECIMAL else self.type.value

    @property
    def settings(self) -> dict[str, Any]:
        """Its name and type, and whatever else differs from the default."""
        required_names = ("name", "type", *(("precision", "scale") if self.type is Type.DECIMAL else ()))
        values = vars(self) | {"type": self.type.value}
        return {
            field.name: values[field.name]
            for field in fields(self)
            if field.name in required_names or values[field.name] != field.default
        }

    @property
    def arrow_type(self) -> pa.DataType:
        if self.type is Type.DECIMAL:
            return build_decimal_type(self.precision, self.scale)
        return _ARROW_TYPES[self.type]

    @classmethod
    def from_arrow(cls, name: str, arrow_type: pa.DataType) -> Column:
        """Return the column that holds every value of an Arrow type. It is text if no other type does."""
        if pa.types.is_dictionary(arrow_type):
            return cls.from_arrow(name, arrow_type.value_type)
        if pa.types.is_decimal(arrow_type):
            return cls(name, Type.DECIMAL, precision=arrow_type.precision, scale=arrow_type.scale)
        if pa.types.is_uint64(arrow_type):
            return cls(name, Type.DECIMAL, precision=20)
        return cls(name, next((type for is_match, type in _FROM_ARROW if is_match(arrow_type)), Type.TEXT))


@dataclass(frozen=True, init=False)
class Schema:
    columns: tuple[Column, ...]

    def __init__(self, columns: Iterable[Column]) -> None:
        object.__setattr__(self, "columns", tuple(columns))
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise UsageError(
                f"There are two columns named {repeated[0]}.",
                "Rename one of them.",
                id="column.duplicate",
                column=repeated[0],
            )

    @classmethod
    def parse(cls, text: str) -> Schema:
        """Parse a line such as `id integer key, name text(40) not null, total decimal(12,2)`."""
        return cls(Column(**arguments) for arguments in parse_columns(text))

    @classmethod
    def from_yaml(cls, path: str | Path) -> Schema:
        with read_columns(as_path(path), [field.name for field in fields(Column)]) as columns:
            return cls(Column(**settings) for settings in columns)

    def to_yaml(self) -> str:
        return format_columns([column.settings for column in self])

    @classmethod
    def from_arrow(cls, schema: pa.Schema) -> Schema:
        return cls(Column.from_arrow(field.name, field.type) for field in schema)

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, name: str) -> Column:
        for column in self:
            if column.name == name:
                return column
        raise UsageError(
            f"There is no column {name!r}.",
            suggest_name(name, self.names),
            id="column.not_found",
            column=name,
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self]

    @property
    def key(self) -> list[str]:
        return [column.name for column in self if column.key]

    @property
    def arrow(self) -> pa.Schema:
        return pa.schema([(column.name, column.arrow_type) for column in self])

    def reduce(self, *names: str) -> Schema:
        """Return only these columns, in this order."""
        return Schema(self[name] for name in names)

    def enrich(self, *columns: Column) -> Schema:
        return Schema((*self.columns, *columns))

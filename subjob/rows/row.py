"""One row: its values by column name, and its source."""

from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from functools import lru_cache
from itertools import repeat, starmap
from keyword import iskeyword
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Never, override

from subjob.errors import UsageError, suggest_name

Columns = str | Sequence[str]


class Row:
    """Read a value as `row.amount` or `row["Order ID"]`, and set one in the same way.

    It has as few attributes of its own as possible, so that they don't hide a column.
    """

    __slots__ = ("__dict__", "__row_number__", "__source_name__")
    __source_name__: str  # a file, a table or a query
    __row_number__: int  # the row's number there

    def __init__(self, values: Mapping[str, Any] | Iterable[tuple[str, Any]] = (), /, **more: Any) -> None:
        self.__dict__ = dict(values, **more)
        self.__source_name__, self.__row_number__ = "", 0

    if TYPE_CHECKING:  # at run time these would slow every access down

        def __getattr__(self, name: str) -> Any: ...
        @override
        def __setattr__(self, name: str, value: Any) -> None: ...

    def __getitem__(self, name: str) -> Any:
        try:
            return self.__dict__[name]
        except KeyError:
            raise build_missing_column_error(self, name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __delitem__(self, name: str) -> None:
        del self.__dict__[name]

    @property
    def keys(self) -> Callable[[], KeysView[str]]:
        """`dict(row)` and `**row` call this. As a property, it is not hidden by a column named `keys`."""
        values = self.__dict__
        return _KeysMethod(values) if "keys" in values else values.keys

    @keys.setter
    def keys(self, value: Any) -> None:
        self.__dict__["keys"] = value

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __or__(self, values: Mapping[str, Any] | Row) -> Row:
        """Return a copy with these values added or changed. It has the same source row."""
        return derive_row(self, self.__dict__ | get_values(values))

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row | Mapping) and self.__dict__ == get_values(other)

    @override
    def __repr__(self) -> str:
        return f"Row({', '.join(f'{name}={value!r}' for name, value in self.__dict__.items())})"

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return create_row, (self.__dict__.copy(), self.__source_name__, self.__row_number__)


class _KeysMethod:
    """`row.keys` for a row with a column of that name. Using it as the column's value is an error."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __call__(self) -> KeysView[str]:
        return self._values.keys()

    def _raise_usage_error(self, *_: object) -> Never:
        raise UsageError(
            "`row.keys` is the method that lists a row's columns.",
            'Write row["keys"].',
            id="column.hidden_by_method",
            column="keys",
        )

    __bool__ = __eq__ = __hash__ = __str__ = _raise_usage_error


def create_row(values: dict[str, Any], source_name: str, row_number: int) -> Row:
    """Return a row that owns `values`, without a copy."""
    row = object.__new__(Row)
    row.__dict__, row.__source_name__, row.__row_number__ = values, source_name, row_number
    return row


@lru_cache(maxsize=256)
def build_row_factory(names: tuple[str, ...]) -> Callable[..., Iterator[Row]]:
    """Return a function that builds rows from source names, row numbers and a list for each column.

    It is generated, as a dataclass's methods are. When all objects of a class get the same attributes,
    Python makes no dictionary for them. Such rows take a third of the time to make, and half the memory.
    """
    targets = (f"row.{name}" if is_attribute(name) else f"row[{name!r}]" for name in names)
    row_class = type("Row", (Row,), {"__slots__": (), "__init__": object.__init__})
    scope: dict[str, Any] = {"empty_rows": starmap(row_class, repeat(()))}
    exec(
        "def make_rows(*columns):\n"
        f"    for row, row.__source_name__, row.__row_number__, {', '.join(targets)}"
        " in zip(empty_rows, *columns):\n"
        "        yield row",
        scope,
    )
    make_rows: Callable[..., Iterator[Row]] = scope["make_rows"]
    return make_rows


def is_attribute(name: str) -> bool:
    """Return whether `row.name` is valid Python that can only mean this column."""
    is_plain = name.isascii() and name.isidentifier() and not name.startswith("__")
    return is_plain and not iskeyword(name) and not hasattr(Row, name)


def derive_row(source: Row, values: dict[str, Any]) -> Row:
    """Return a row of `values` with the source name and row number of `source`."""
    return create_row(values, source.__source_name__, source.__row_number__)


def get_values(row: Mapping[str, Any] | Row) -> dict[str, Any]:
    return row.__dict__ if isinstance(row, Row) else dict(row)


def source_of(row: Row) -> str:
    """Return where the row came from, such as "orders.csv, row 12"."""
    if not row.__source_name__:
        return "a row that the step made"
    return f"{row.__source_name__}, row {row.__row_number__}"


def build_missing_column_error(row: Row, name: str) -> UsageError:
    return UsageError(
        f"There is no column {name} in {source_of(row)}.",
        suggest_name(name, row.__dict__),
        id="column.not_found",
        column=name,
        row=row.__row_number__,
    )


def list_column_names(columns: Columns) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def build_column_getter(columns: Columns) -> Callable[[Row], Any]:
    """Return a function that gives a row's value in one column, or a tuple of its values in several."""
    names = list_column_names(columns)
    if not names:
        raise UsageError(
            "A key needs at least one column.", "Name the columns that identify a row.", id="key.no_columns"
        )
    return itemgetter(*names)

import pyarrow as pa

from subjob import rows
from subjob.errors import UsageError
from tests.support.errors import raises_error


def test_a_column_may_have_any_name():
    names = [
        "id",
        "row",
        "Order ID",
        "class",
        "None",
        "keys",
        "__class__",
        "__source_name__",
        "__debug__",
        "µ",
        "μ",
    ]
    names += ["a.b", "'); raise SystemExit(\"", *(f"c{number}" for number in range(40))]
    table = pa.table({name: [number, -number - 1] for number, name in enumerate(names)})

    actual = list(rows.from_values(table))

    assert [list(vars(row).items()) for row in actual] == [list(row.items()) for row in table.to_pylist()]
    assert rows.source_of(actual[1]) == "the data frame, row 2"
    for number, name in enumerate(names):
        assert rows.from_values(table).lookup(name)[number] == actual[0]


def test_a_lookup_by_a_missing_column_names_the_row():
    with raises_error(UsageError, "column.not_found", column="ide", row=1):
        rows.from_values(pa.table({"id": [1]})).lookup("ide")

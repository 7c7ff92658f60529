import pyarrow as pa
import pytest

from subjob.customer360.orders import find_excluded_rows
from subjob.errors import InputError, UsageError
from tests.support.customer_rules import NOW
from tests.support.errors import raises_error


@pytest.mark.parametrize(
    ("condition", "excluded_indices"),
    [
        ("true", []),
        ("store > 9", [0, 2]),
        ("store = '007'", [1, 2]),
        ("NOT voided", [1, 2]),
        ("voided = 'false'", [1, 2]),
        ("""coalesce("note", '') <> 'a "b"'""", [0]),
    ],
)
def test_conditions_on_a_file(condition, excluded_indices):
    rows = pa.table(
        {"store": ["007", "10", None], "voided": ["false", "TRUE", ""], "note": ['a "b"', "", "c"]}
    )
    assert find_excluded_rows(rows, condition, "orders.where", NOW) == excluded_indices
    with raises_error(UsageError, "filter.invalid", parameter="orders.where"):
        find_excluded_rows(rows, f'"unknown" <> 1 AND {condition}', "orders.where", NOW)


def test_a_condition_that_may_mean_something_else_for_the_file_is_refused():
    rows = pa.table(
        {"status": ["void", "", "paid"], "day": ["05/01/2027"] * 3, "amount": ["1,500", "7", "0"]}
    )
    with raises_error(UsageError, "filter.ambiguous_empty_value", count=1):
        find_excluded_rows(rows, "status <> 'void'", "pos.where", NOW)
    assert find_excluded_rows(rows, "status <> 'void'", "orders.where", NOW) == [0, 1]
    assert find_excluded_rows(rows, "status = 'paid' AND amount <> 5", "pos.where", NOW) == [0, 1]
    assert find_excluded_rows(rows, "status IS NULL", "pos.where", NOW) == [0, 2]
    for condition in ("day >= '2026-01-01'", "amount < 2000"):
        with raises_error(InputError, "filter.local_notation", column=condition.split()[0]):
            find_excluded_rows(rows, condition, "pos.where", NOW)

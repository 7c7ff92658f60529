from decimal import Decimal

import pyarrow as pa

from subjob.customer360.logistics.lookup import call_rates_function
from subjob.errors import UsageError
from tests.support.errors import raises_error


def test_the_results_of_a_rates_function_become_answers():
    def get_rates(ids):
        if "F" in ids:
            raise ConnectionError("It is down.")
        return {"A": 0.1, "B": Decimal("0.25"), "C": float("nan"), "D": None}

    answers = call_rates_function(get_rates, 5, pa.array(list("ABCDEF")))
    assert answers["outcome"].to_pylist() == [
        "answered",
        "answered",
        "failed",
        "unknown",
        "unknown",
        "failed",
    ]
    assert answers["refund_rate"].to_pylist()[:2] == ["0.1", "0.25"]
    assert answers["reason"][5].as_py() == "get_rates raised ConnectionError: It is down"
    with raises_error(UsageError, "rates_function.invalid_result"):
        call_rates_function(lambda ids: {7: 0.1}, 5, pa.array(["7"]))

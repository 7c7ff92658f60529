"""`subjob explain` and `subjob forget`."""

import io

import pyarrow as pa
import pytest

from subjob.cli.explain import explain
from subjob.cli.forget import forget
from subjob.customer360.demo.logistics import TUTORIAL_STATS, OrderStats, SampleReply
from subjob.customer360.warehouse.forgotten import match_forgotten_ids
from subjob.databases import connect
from subjob.errors import AbortError, InputError, UsageError
from tests.support.customer_fixtures import new_shop, shop
from tests.support.customer_shop import MEMBERS, insert_sales
from tests.support.errors import raises_error

__all__ = ["new_shop", "shop"]  # fixtures

pytestmark = pytest.mark.in_memory


@pytest.fixture
def run_explain(capsys):
    def run_explain(who):
        capsys.readouterr()
        explain(who)
        return capsys.readouterr().out

    return run_explain


def test_explain_a_published_customer(shop, run_explain, set_keys):
    with raises_error(InputError, "customers.not_published", table="customer_360"):
        run_explain("C001")
    shop.api.stats = (TUTORIAL_STATS | {"C001": OrderStats(9, 2, "0.20004")}).get
    insert_sales(shop.pos, ("C004", 9_000_000))
    shop.run()
    text = run_explain("C002")
    assert text == run_explain(" c002") == run_explain("Bich.Tran@email.com") == run_explain("098 765 4321")
    for expected in (
        "C002 (TRAN THI BICH) is BRONZE with 50 points",
        "+0  spent 4,100,000 in 1 purchase",
        "-50  a refund rate of 37.5%",
        "came from the Logistics API on",
        "SILVER is 50 points away. Spending more than 5,900,000 on top would give GOLD.",
        "A refund rate of 20% or less would give SILVER.",
    ):
        assert expected in text
    assert "-50  a refund rate of 20.004%" in run_explain("C001")
    assert "had no orders for this customer" in run_explain("C004")

    shop.api.hook = lambda request: SampleReply(400) if "C002" in request.ids else None
    set_keys({"rules.ltv_threshold": "4000000"})
    shop.run({"is_promotion_day": "true"}, code=2, refresh_rates=True)
    text = run_explain("C002")
    for expected in ("GOLD with 180", "more than 4,000,000", "×1.2", "last one known", "BRONZE -> GOLD"):
        assert expected in text
    shop.warehouse.run_sql("UPDATE customer_360 SET tier = 'SILVER'")
    assert "That gives GOLD with 180: something else" in run_explain("C002")


def test_explain_an_unpublished_customer(shop, run_explain):
    shop.run()
    shop.write_members(MEMBERS[0], *MEMBERS[2:], ",no id,who@x.vn,,")
    shop.run()
    assert "Row 3 of" in run_explain("0905111222")
    assert "invalid_email" in run_explain("cuong.le@badmail")
    assert "no_purchase" in run_explain("C004")
    assert "missing_id" in run_explain("who@x.vn")
    assert "not_a_member" in run_explain("C002")
    assert "from an earlier run, as BRONZE" in run_explain("C002")
    for unknown_id in ("C999", "", "' OR 1=1 --"):
        with raises_error(InputError, "customer.not_found"):
            run_explain(unknown_id)


@pytest.mark.parametrize("warehouse", ["postgresql", "sqlite"])
def test_a_forgotten_customer_is_excluded_from_later_runs(new_shop, warehouse, run_explain, capsys):
    shop = new_shop(warehouse=warehouse)
    shop.write_members(*MEMBERS, ",an again,an.nguyen@email.com,,")
    shop.run(workbook=True)
    shop.warehouse.run_sql(
        "CREATE TABLE orders (invoice_id TEXT, customer_id TEXT, "
        "business_date DATE, amount INT, purchase_date DATE)",
        "INSERT INTO orders (invoice_id, customer_id) VALUES ('1', 'c001 '), ('2', 'C002'), ('3', 'C001')",
    )
    capsys.readouterr()
    forget("an.nguyen@email.com", yes=True)
    listed = capsys.readouterr().out.partition("still name them")[2]
    paths = list(shop.output_directory.rglob("*.*"))
    assert {path.parent for path in paths} == {shop.output_directory, *shop.list_run_directories()}
    for path in paths:
        assert (str(path) in listed) == path.name.startswith(("Customer_Report", "rejected_customers"))
        path.unlink()
    assert shop.warehouse.run_sql("SELECT customer_id FROM orders ORDER BY invoice_id") == [
        (None,),
        ("C002",),
        (None,),
    ]
    traces = ("'c001", '"c001', "c001,", "nguyen", "912345678")
    assert not any(trace in str(shop.dump_warehouse()).lower() for trace in traces)

    shop.api.hook = lambda request: SampleReply(401) if "C001" in request.ids else None
    shop.run(refresh_rates=True)
    assert shop.read_tiers() == {"C002": "BRONZE"}
    all_data = str(shop.dump_warehouse()) + "".join(
        path.read_text() for path in shop.output_directory.rglob("*.*")
    )
    assert not any(trace in all_data.lower() for trace in traces)
    assert "has been forgotten" in run_explain("0912345678")
    with connect(shop.warehouse.url, "warehouse") as db:
        assert match_forgotten_ids(db, pa.array([" c001", "C002", None])).to_pylist() == [True, False, False]


def test_forget_takes_one_person_and_asks_first(new_shop, monkeypatch):
    shop = new_shop(pos="postgresql")  # which tells ab from AB
    insert_sales(shop.pos, ("ab", 1), ("AB", 1))
    shop.write_members("ab,one,home@x.vn,,", "AB,other,home@x.vn,,")
    shop.run()
    for who in ("home@x.vn", "Ab"):
        with raises_error(UsageError, "customer.ambiguous", count=2) as raised:
            forget(who, yes=True)
        assert "AB, ab" in raised.value.cause
    with raises_error(UsageError, "confirmation.required") as raised:
        forget("ab")
    assert "--yes" in raised.value.remedy
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO("\ny\n"))
    terminal.isatty = lambda: True
    with raises_error(AbortError, "confirmation.declined"):
        forget("ab")
    assert len(shop.read_tiers()) == 2
    forget("ab")
    shop.run()
    assert list(shop.read_tiers()) == ["AB"]


def test_an_unrelated_orders_table_is_left_alone(new_shop, run_explain, capsys):
    shop = new_shop("sqlite", "sqlite")
    shop.run()
    shop.warehouse.run_sql(
        "CREATE TABLE orders (id INT, buyer TEXT)", "INSERT INTO orders VALUES (1, 'C001')"
    )
    assert "GOLD" in run_explain("C001")
    forget("C001", yes=True)
    assert "orders was left alone" in capsys.readouterr().out
    assert shop.warehouse.run_sql("SELECT * FROM orders") == [(1, "C001")]

"""Which rows match a forgotten customer."""

import pyarrow as pa
import pytest

from subjob.cli.explain import resolve_people
from subjob.customer360.model import ALIASES, Policy, Sales
from subjob.customer360.orders import ORDERS
from subjob.customer360.reports import lists
from subjob.customer360.warehouse import forgotten, people
from subjob.databases import connect
from subjob.errors import UsageError
from tests.support.customer_rules import (
    NOW,
    TABLES,
    build_buyers,
    build_member,
    build_plan,
    get_unpublished_outcomes,
    publish,
)
from tests.support.errors import raises_error

CONTACTS = {"email": "z@x.vn", "phone": "0987654321"}


def run(db, members, spent, **options):
    plan = build_plan(members, spent, forgotten=forgotten.read_tombstones(db), **options)
    publish(db, plan, Policy(NOW))
    return plan


def forget(db, identifier):
    (person,) = resolve_people(db, TABLES, identifier, "VN")
    forgotten.forget_person(db, TABLES, person, NOW)


def read_outcomes(db):
    return db.execute(f"SELECT * FROM {TABLES.outcomes}").all()


def test_a_forgotten_id_does_not_resolve_to_its_case_variant(db, capsys):
    run(db, ["ab1", "AB1"], {"ab1": 1, "AB1": 1})
    forget(db, "ab1")
    assert resolve_people(db, TABLES, "ab1", "VN") == []
    assert "has been forgotten" in capsys.readouterr().out
    assert [person.id for person in resolve_people(db, TABLES, "AB1", "VN")] == ["AB1"]


def test_a_sqlite_file_keeps_no_bytes_of_a_forgotten_customer(tmp_path):
    path = tmp_path / "warehouse.db"
    with connect(f"sqlite:///{path}", "warehouse", writable=True) as db:
        for spending in (1, 20_000_000):
            run(db, ["C1", build_member("C7", **CONTACTS), "C8"], {"C1": 1, "C7": spending, "C8": 1})
        assert CONTACTS["email"].encode() in path.read_bytes()
        forget(db, "C7")
    assert CONTACTS["email"].encode() not in path.read_bytes()


def test_someone_forgotten_without_an_id_stays_out_once_it_is_filled_in(db):
    run(db, ["C1", build_member(None, **CONTACTS)], {"C1": 1, "C7": 1})
    forget(db, "z@x.vn")
    db.create_table("orders", ORDERS)
    for buyer in ("C1", "C7"):
        db.execute(
            "INSERT INTO orders (business_date, invoice_id, customer_id, amount, purchase_date) "
            f"VALUES ('2027-01-01', 'of {buyer}', '{buyer}', 1, '2027-01-01')"
        )
    plan = run(db, ["C1", build_member("C7", **CONTACTS)], {"C1": 1, "C7": 1})
    assert plan.customers.read()["customer_id"].to_pylist() == ["C1"]
    assert plan.counts["forgotten"] == 1
    assert db.fetch_all("SELECT customer_id FROM orders ORDER BY invoice_id") == [("C1",), (None,)]


@pytest.mark.parametrize(
    "row",
    [
        build_member("C07", **CONTACTS),
        build_member(" Q1", phone="C7", email=None, read_error="shifted"),
        build_member(" Q1", phone=None, email="098 765 4321", read_error="shifted"),
        build_member("C7;Zed;z@x.vn", phone=None, email=None, read_error="joined"),
        build_member(" Q1", all_cells="Zed,12 Le Loi, Q1,C7", read_error="shifted"),
    ],
)
def test_a_mistyped_or_malformed_row_does_not_bring_them_back(db, row):
    run(db, ["C1", build_member("C7", **CONTACTS)], {"C1": 1, "C7": 1})
    forget(db, "C7")
    plan = run(db, ["C1", row], {"C1": 1, "C7": 1}, parts=3)
    assert len(lists.list_rejected(plan)) == len(lists.list_without_purchase(plan)) == 0


def test_forget_erases_their_malformed_rows(db):
    run(db, [build_member("C7", **CONTACTS), build_member("Zed;z@x.vn", read_error="joined")], {"C7": 1})
    forget(db, "C7")
    assert read_outcomes(db) == []


def test_those_who_share_their_phone_are_not_forgotten(db):
    members = [
        build_member("C1", email="z@x.vn"),
        build_member("C2", read_error="malformed"),
        build_member(None),
    ]
    run(db, members, {"C1": 1, "C2": 1})
    forget(db, "C1")
    assert len(read_outcomes(db)) == 2
    assert get_unpublished_outcomes(run(db, members, {"C1": 1, "C2": 1})) == {
        3: "malformed_row",
        4: "missing_id",
    }


def test_a_buyer_who_gets_their_phone_later_is_not_forgotten(db):
    run(db, ["C1"], {"C1": 1})
    forget(db, "C1")
    plan = run(db, ["C2", build_member("C3", read_error="malformed")], {"C2": 1, "C3": 1})
    assert (len(plan.customers), get_unpublished_outcomes(plan)) == (1, {3: "malformed_row"})


@pytest.mark.parametrize("identifier", ["HÀ01", "hà01", "HA01", "an@x.vn"])
def test_every_id_variant_that_the_pos_merges_is_found_and_erased(db, identifier):
    def build_sales():
        return Sales(
            build_buyers({"HA01": 1}), pa.table([["HÀ01"], ["HA01"]], schema=ALIASES), ignores_case=True
        )

    db.create_table("orders", ORDERS)
    for number, id_ in enumerate(["HÀ01", "HA01"]):
        db.execute(f"INSERT INTO orders VALUES ('2027-01-01', '{number}', '{id_}', 1, '2027-01-01')")
    run(db, ["HÀ01"], build_sales())
    assert [
        person.customer["customer_id"] for person in people.find_people(db, TABLES, identifier, "VN")
    ] == ["HA01"]
    forget(db, identifier)
    assert db.execute("SELECT customer_id FROM orders").all() == [(None,), (None,)]
    assert read_outcomes(db) == []
    run(db, ["HÀ01"], build_sales())
    assert read_outcomes(db) == []


def test_a_placeholder_email_asks_for_an_id(db):
    ids = [f"C{number:02}" for number in range(23)]
    run(db, ids, dict.fromkeys(ids, 1))
    with raises_error(UsageError, "customer.ambiguous", count=23) as raised:
        people.find_people(db, TABLES, "an@x.vn", "VN")
    assert "C19 and 3 more" in raised.value.cause

"""The how-to pages about rows, run as they are printed."""

import re
from datetime import date, datetime
from decimal import Decimal
from io import BytesIO

import pytest
from openpyxl import load_workbook

from subjob.projects.catalogue import load_jobs
from tests.support.manual import DOCS, run_page


@pytest.fixture
def warehouse(set_keys, new_database):
    database = new_database("postgresql")
    set_keys({"connection.warehouse": database.url})
    return database


def test_a_file_with_a_lookup(warehouse, tmp_path):
    run_page("how-to/load-a-file-with-a-lookup.md", tmp_path, warehouse)
    assert warehouse.run_sql("SELECT * FROM priced ORDER BY id") == [
        (1, date(2026, 1, 31), "TEA", Decimal("3.96")),
        (4, date(2026, 2, 1), "CUP", Decimal("9.60")),
    ]


def test_checks(warehouse, tmp_path):
    run_page("how-to/check-data.md", tmp_path, warehouse)
    [failed] = tmp_path.glob("output/failed_checks_check-orders_*.csv")
    assert failed.read_text().splitlines()[1].startswith("2,8,paid,5.00,2020-01-01,")


def test_a_star_schema(warehouse, set_keys, mailbox, tmp_path, monkeypatch):
    set_keys(mailbox.keys)
    run_page("how-to/build-a-star-schema.md", tmp_path, warehouse)
    assert mailbox.recipients == [["sales@example.com", "cfo@example.com"]]
    [attachment] = mailbox.messages[0].iter_attachments()
    assert {
        sheet.title: list(sheet.values)[1:] for sheet in load_workbook(BytesIO(attachment.get_content()))
    } == {
        "By city": [("Hue", 20), ("Lyon", 5.5), (None, 1.25)],
        "By day": [(datetime(2026, 1, 30), 20), (datetime(2026, 1, 31), 6.75)],
    }

    # An has moved. One sale is from before that, one is from after it, and one row can't be read.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in/customers.csv").write_text("id,name,city\n1,An,Hanoi\n2,Zoé,Lyon\n")
    sales = "104,1,2026-02-01,1.00\n105,1,2999-01-01,2.00\n106,1,never,3.00\n"
    (tmp_path / "in/sales_2.csv").write_text(f"id,customer_id,day,amount\n{sales}")
    state = load_jobs(tmp_path / "sales_mart.py").popitem()[1](return_state=True)
    assert "1 row(s) were rejected" in state.message
    cities = (
        "SELECT f.id, city FROM fact_sales f JOIN dim_customer ON surrogate_key = customer_key ORDER BY 1"
    )
    assert warehouse.run_sql(cities) == [
        (101, "Hue"),
        (102, "Lyon"),
        (103, None),
        (104, "Hue"),
        (105, "Hanoi"),
    ]
    assert (list(tmp_path.glob("in/*")), len(list(tmp_path.glob("archive/*/*.csv")))) == ([], 4)


@pytest.mark.parametrize(("page", "limit"), [("load-a-file-with-a-lookup", 15), ("build-a-star-schema", 30)])
def test_the_jobs_are_short(page, limit):
    [code] = re.findall(r"```python\n(.*?)```", (DOCS / f"how-to/{page}.md").read_text(), re.DOTALL)
    assert len([line for line in code.splitlines() if line.strip()[:1] not in ("", "#")]) <= limit

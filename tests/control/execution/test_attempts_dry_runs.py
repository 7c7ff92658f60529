"""A dry run changes nothing, whichever steps and child jobs the job calls."""

import pytest

from subjob import job, rows
from subjob.flows.copy_tables import copy_tables
from subjob.flows.load_file import load_file
from subjob.tasks.sql import execute


@pytest.fixture
def sales_sandbox(sandbox):
    sandbox.add_table("shop", "sales", [{"id": 1}])
    sandbox.add_table("source", "sales", [{"id": 2}])
    sandbox.add_file("sales.csv", "id\n3\n")
    return sandbox


@job
def add_sale(dry_run: bool = False) -> None:
    rows.from_values([{"id": 4}]).to_table("shop", "sales", if_exists="append")


@job
def everything(dry_run: bool = False) -> None:
    execute("shop", "DELETE FROM sales")
    copy_tables(source="source", target="shop", tables=["sales"], if_exists="append")
    load_file(file="sales.csv", target="shop", table="sales", if_exists="append")
    add_sale()


@pytest.mark.parametrize(("dry_run", "ids"), [(True, [1]), (False, [2, 3, 4])])
def test_a_dry_run_applies_to_sql_steps_and_child_jobs(sales_sandbox, dry_run, ids):
    result = sales_sandbox.run(everything, dry_run=dry_run)
    assert result.code == 0, result.message
    assert [row["id"] for row in sales_sandbox.table("shop", "sales", "id")] == ids


def test_a_child_job_can_have_a_dry_run_inside_a_real_run(sales_sandbox):
    @job
    def try_first() -> None:
        add_sale(dry_run=True)
        add_sale()

    assert sales_sandbox.run(try_first).code == 0
    assert sales_sandbox.table("shop", "sales", "id") == [{"id": 1}, {"id": 4}]

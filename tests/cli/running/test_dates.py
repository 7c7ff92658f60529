import signal
from datetime import date

import pytest

from subjob import abort, job, warn
from subjob.cli.run import run_job
from subjob.cli.running.dates import plan_dates
from subjob.errors import UsageError
from subjob.flows.daily_load import daily_load
from subjob.flows.run_sql import run_sql
from tests.support.daily_load import ORDERS, create_daily_load_shop, write_stable_file
from tests.support.errors import raises_error
from tests.support.runs import list_runs


@pytest.fixture(autouse=True)
def _keep_the_signal_handlers(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def test_a_resume_continues_from_the_failure_even_if_later_dates_once_succeeded(set_keys):
    days, broken, dates = [], set(), "2027-01-01..2027-01-03"

    @job
    def each_day(business_date: date):
        days.append(business_date.day)
        if business_date.day in broken:
            abort("Broken.")
        if business_date.day == 1:
            warn("A warning does not stop it.")

    with raises_error(UsageError, "resume.run_not_found"):
        run_job(each_day, {}, dates=dates, resume=True)
    assert run_job(each_day, {}, dates=dates) == 1
    broken.add(2)
    assert run_job(each_day, {}, dates=dates) == 14
    broken.clear()
    assert run_job(each_day, {}, dates=dates, resume=True) == 0
    assert run_job(each_day, {}, dates=dates, resume=True) == 0
    assert days == [1, 2, 3, 1, 2, 2, 3]


def test_the_daily_chain_runs_customer_360_once(set_keys, new_database, tmp_path):
    dates = "2027-01-05..2027-01-06"
    with create_daily_load_shop(tmp_path, new_database("sqlite"), new_database("sqlite")) as chain:
        set_keys(chain.keys)
        assert run_job(daily_load, {}, dates=dates) == 12
        assert list_runs("daily-load")[0]["resume_command"].endswith(
            f"--context none --dates {dates} --resume"
        )
        write_stable_file(
            tmp_path / "orders_20270106.csv", ORDERS.replace("01-05", "01-06").replace("\nA", "\nB")
        )
        assert run_job(daily_load, {}, dates=dates, resume=True) == 0
    assert len(list_runs(flow="customer-360")) == 1
    assert [(run["business_date"], run["code"]) for run in list_runs()] == [
        ("2027-01-06", 0),
        ("2027-01-05", 0),
    ]
    assert chain.warehouse.run_sql("SELECT count(DISTINCT business_date) FROM daily_sales_by_tier") == [(2,)]


@pytest.mark.parametrize(
    ("flow", "arguments", "dates", "error_id"),
    [
        (daily_load, {}, "2027-01-05", "dates.invalid_range"),
        (daily_load, {}, "2027-02-01..2027-02-30", "dates.invalid_range"),
        (daily_load, {}, "2027-01-05..2027-01-01", "dates.reversed_range"),
        (daily_load, {}, "1027-01-05..2027-01-01", "dates.too_many"),
        (daily_load, {"business_date": None}, "2027-01-01..2027-01-02", "parameter.conflict"),
        (run_sql, {}, "2027-01-01..2027-01-02", "parameter.unknown"),
    ],
)
def test_bad_dates(flow, arguments, dates, error_id):
    with raises_error(UsageError, error_id):
        plan_dates(flow, arguments, dates)

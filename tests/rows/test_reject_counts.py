"""A step or a load that rejects most of its rows fails, whatever their source and whatever max_rejects is."""

from pathlib import Path

import pytest

from subjob import archive_files, job, rows, step
from subjob.compat import talend
from subjob.flows.load_file import load_file
from tests.support.errors import assert_error
from tests.support.resuming import resume_run

SCHEMA = "id integer, name"


def assert_share_exceeded(result, share):
    assert_error(result.error, "rejects.percent_exceeded", count=int(share.split()[0]))
    assert (result.code, share in result.error.cause) == (12, True)


def write_csv(path, valid_count, invalid_count):
    Path(path).write_text("id,name\n" + "1,a\n" * valid_count + "x,b\n" * invalid_count)


def make_records(row_count):
    return [{"id": index, "name": "a"} for index in range(row_count)]


def copy_rows(source, is_rejected, path="out.csv"):
    with rows.to_file(path, SCHEMA) as output:
        for row in source:
            if is_rejected(row):
                rows.reject(row, "invalid")
            else:
                output.write(row)


@pytest.mark.parametrize("max_rejects", [None, 1_000])
@pytest.mark.parametrize(
    ("valid_count", "invalid_count", "code"), [(0, 100, 12), (2, 4, 12), (50, 51, 12), (50, 50, 1), (1, 4, 1)]
)
def test_most_rows_of_a_file(sandbox, valid_count, invalid_count, code, max_rejects):
    sandbox.set_keys({"alert_email": "team@example.com"})
    write_csv("in.csv", valid_count, invalid_count)
    Path("out.csv").write_text("old")

    @step
    def copy():
        rows.from_file("in.csv", SCHEMA).to_file("out.csv")

    @job
    def nightly(max_rejects: int | None = None):
        copy()
        archive_files("in.csv", "archive")

    result, has_failed = sandbox.run(nightly, max_rejects), code == 12
    assert (result.code, len(result.rejects), len(result.mails)) == (code, invalid_count, int(has_failed))
    assert (Path("out.csv").read_text() == "old", Path("in.csv").exists()) == (has_failed, has_failed)


@pytest.mark.parametrize(
    "make_source",
    [rows.from_values, lambda records: rows.from_values(iter(records)), list],
    ids=["list", "generator", "plain loop"],
)
def test_most_python_values(run, make_source):
    result = run(lambda: copy_rows(make_source(make_records(20)), lambda row: row["id"] > 8))
    assert (result.code, Path("out.csv").exists()) == (12, False)
    assert_share_exceeded(result, "11 of 20 rows")
    assert run(lambda: copy_rows(make_source(make_records(20)), lambda row: row["id"] > 9)).code == 1


def test_a_large_input_does_not_hide_a_small_one(run, sandbox):
    sandbox.add_table("shop", "t", make_records(100))
    write_csv("lookup.csv", 0, 10)

    def copy_both():
        copy_rows(rows.from_query("shop", "SELECT * FROM t"), lambda row: False, "all.csv")
        copy_rows(rows.from_query("shop", "SELECT * FROM t WHERE id < 10"), lambda row: True)

    def look_up():
        rows.from_file("lookup.csv", SCHEMA).lookup("id")
        rows.from_table("shop", "t").to_file("out.csv")

    assert_share_exceeded(run(copy_both), "10 of 10 rows of the query on shop")
    assert_share_exceeded(run(look_up), "10 of 10 rows of lookup.csv")
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(("reject_count", "code"), [(5, 1), (6, 12)])
def test_most_groups(run, reject_count, code):
    records = rows.from_values(make_records(10) * 100)
    groups = records.aggregate("id", name=rows.first_of("name"))
    assert run(lambda: copy_rows(groups, lambda row: row.id < reject_count)).code == code


def test_a_source_row_counts_once(run):
    def reject_for_several_reasons():
        for row in rows.from_values(make_records(10)):
            for reason in ("no email", "no phone", "no city") if row.id < 4 else ():
                rows.reject(row, reason)

    def reject_one_month_of_each_row():
        months = [f"month_{number}" for number in range(1, 13)]
        wide = rows.from_values([dict.fromkeys(months, 1) | {"id": index} for index in range(10)])
        copy_rows(wide.unpivot(months), lambda row: row.name == "month_1")

    assert (run(reject_for_several_reasons).code, run(reject_one_month_of_each_row).code) == (1, 1)


@pytest.mark.parametrize("schema", [None, "id integer, name text(2)"], ids=["by the table", "by the schema"])
def test_most_rows_of_one_output(run, new_database, schema):
    shop = new_database("postgresql")
    shop.run_sql("CREATE TABLE t (id INT, name VARCHAR(2))", "INSERT INTO t VALUES (0, 'ok')")

    def write():
        with rows.to_table("shop", "t", schema, if_exists="replace") as output:
            for row in rows.from_values(make_records(100)):
                if row.id < 10:
                    output.write(id=row.id, name="too long" if row.id else "a")

    result = run(write, max_rejects=1_000, shop=shop)
    assert (result.code, shop.run_sql("SELECT * FROM t")) == (12, [(0, "ok")])
    assert_share_exceeded(result, "9 of 10 rows for t")


def test_the_rejects_of_a_step_and_of_its_table_add_up(run, new_database):
    shop = new_database("postgresql")
    shop.run_sql("CREATE TABLE t (id INT, name VARCHAR(2))")
    Path("in.csv").write_text("id,name\n" + "1,a\n" * 4 + "x,a\n" * 3 + "1,too long\n" * 3)
    load = lambda: rows.from_file("in.csv", SCHEMA).to_table("shop", "t", if_exists="append")  # noqa: E731
    result = run(load, max_rejects=1_000, shop=shop)
    assert (result.code, shop.run_sql("SELECT * FROM t")) == (12, [])
    assert_share_exceeded(result, "6 of 10 rows")


@pytest.mark.parametrize("is_mapped", [False, True])
def test_calls_with_few_rows_each_are_judged_together(sandbox, is_mapped):
    paths = [f"in_{index}.csv" for index in range(4)]
    for path in paths:
        write_csv(path, 0, 2)

    @step
    def read(path):
        return len(list(rows.from_file(path, SCHEMA)))

    @job
    def nightly():
        read.map(paths).result() if is_mapped else list(map(read, paths))
        archive_files("in_*.csv", "archive")

    result = sandbox.run(nightly)
    assert (result.code, all(Path(path).exists() for path in paths)) == (12, True)
    assert_share_exceeded(result, "8 of 8 rows in read")


@pytest.mark.parametrize(("reject_count", "code"), [(8, 1), (15, 12)])
def test_rows_that_an_earlier_step_read(sandbox, reject_count, code):
    @step
    def read():
        return list(rows.from_values(make_records(20)))

    @step
    def write_count(records):
        for row in records[:reject_count]:
            rows.reject(row, "invalid")
        with rows.to_file("out.csv") as output:
            output.write(row_count=len(records) - reject_count)

    @job
    def nightly():
        write_count(read())

    assert (sandbox.run(nightly).code, Path("out.csv").exists()) == (code, code == 1)


def test_a_step_may_expect_most_rows_to_be_rejected(sandbox):
    @step
    def deduplicate(max_reject_percent=100):
        rows.from_values(make_records(20)).unique("name", reject_others=True).to_file("out.csv")

    @job
    def nightly():
        deduplicate()

    assert (sandbox.run(nightly).code, Path("out.csv").read_text()) == (1, "id,name\n0,a\n")
    assert sandbox.run(deduplicate, max_reject_percent=90).code == 12
    assert sandbox.run(deduplicate, max_reject_percent=101).code == 11


def test_load_file(sandbox):
    sandbox.add_table("shop", "t", make_records(2), SCHEMA)
    write_csv("in.csv", 3, 7)
    arguments = (load_file, "in.csv", "shop", "t", "replace")
    result = sandbox.run(*arguments, max_rejects=1_000, force=True)
    assert (result.code, len(result.rejects), len(sandbox.table("shop", "t"))) == (12, 7, 2)
    result = sandbox.run(*arguments, max_rejects=1_000, max_reject_percent=70)
    assert (result.code, len(sandbox.table("shop", "t"))) == (1, 3)


def test_a_talend_reject_link_is_routing_and_dropped_rows_are_rejects(run):
    Path("in.csv").write_text("1;a\n" + "x;b\n" * 9)

    def read():
        return talend.read_delimited("in.csv", talend.Schema(id="Integer", name="String"))

    result = run(lambda: sum(rejected is not None for _, rejected in read().with_rejects()))
    assert (result.code, result.value) == (0, 9)
    result = run(lambda: list(read()))
    assert_share_exceeded(result, "9 of 10 rows of")


def copy_subset(is_rejected, path="out.csv"):
    copy_rows((row for row in rows.from_values(make_records(100)) if row.id < 10), is_rejected, path)


def reject_subset_in_loop():
    copy_subset(lambda row: True)


def reject_subset_beside_other_output():
    copy_subset(lambda row: True)
    copy_subset(lambda row: False, "other.csv")


def reject_subset_before_opening_output():
    for row in rows.from_values(make_records(100)):
        if row.id < 10:
            rows.reject(row, "invalid")
    with rows.to_text("out.csv"):
        pass


@pytest.mark.parametrize(
    "function",
    [reject_subset_in_loop, reject_subset_beside_other_output, reject_subset_before_opening_output],
)
def test_rejecting_all_of_a_subset_replaces_no_output(run, function):
    Path("out.csv").write_text("old")
    result = run(function)
    assert (result.code, Path("out.csv").read_text()) == (12, "old")
    assert_share_exceeded(result, "10 of 10 rows for out.csv")


def test_an_empty_output_that_rejects_do_not_explain(run):
    write_csv("in.csv", 90, 10)

    def select_nothing():
        source = rows.from_file("in.csv", SCHEMA)
        copy_rows((row for row in source if row.id > 1), lambda row: False)

    def route_rows():
        with rows.to_file("out.csv", SCHEMA), rows.to_text("other.txt"):
            copy_rows(rows.from_values(make_records(100)), lambda row: row.id < 10, "all.csv")

    assert (run(select_nothing).code, run(route_rows).code) == (1, 1)


@step
def append_valid_rows(path):
    rows.from_file(path, SCHEMA).to_table("shop", "t", if_exists="append")


@pytest.fixture
def small_files(sandbox):
    sandbox.add_table("shop", "t", [], SCHEMA)
    paths = [f"in_{index}.csv" for index in range(4)]
    for path in paths:
        write_csv(path, 1, 2)
    return paths


def test_mapped_calls_whose_results_are_not_read(sandbox, small_files):
    @job
    def nightly():
        append_valid_rows.map(small_files)

    result = sandbox.run(nightly)
    assert_share_exceeded(result, "8 of 12 rows")


def test_no_call_of_a_later_map_runs(sandbox, small_files):
    @step
    def delete_file(path):
        Path(path).unlink()

    @job
    def nightly():
        append_valid_rows.map(small_files).result()
        delete_file.map(small_files).wait()

    assert (sandbox.run(nightly).code, [path for path in small_files if Path(path).exists()]) == (
        12,
        small_files,
    )


def test_resume_counts_the_rejects_of_skipped_steps(sandbox, small_files):
    @job
    def nightly():
        for path in small_files:
            append_valid_rows(path)
        archive_files("in_*.csv", "archive")

    failed = sandbox.run(nightly)
    resumed = resume_run(sandbox, nightly, failed)
    assert (failed.code, resumed.code, Path("in_0.csv").exists()) == (12, 12, True)
    assert_share_exceeded(resumed, "8 of 12 rows")
    assert len(sandbox.table("shop", "t")) == 4


def test_resume_counts_skipped_rejects_of_a_shared_source(sandbox):
    @step(checkpoint=True)
    def validate(row):
        if row.id < 6:
            rows.reject(row, "invalid")

    @job
    def nightly():
        for row in list(rows.from_values(make_records(8))):
            validate(row)

    failed = sandbox.run(nightly)
    resumed = resume_run(sandbox, nightly, failed)
    assert failed.code == 12
    assert_share_exceeded(resumed, "6 of 8 rows")

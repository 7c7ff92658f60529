"""What the reader does for every format: renaming, shared notations, waiting, and rejected rows."""

import time
from datetime import date, datetime
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subjob import job, return_code, step
from subjob.errors import InputError, TransientError
from subjob.files import file_state, read, write
from subjob.schemas import Column, Schema, Type
from subjob.sources.files import FileSource
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, write_file

DAYS = Schema([Column("day", Type.DATE)])
NUMBERS = Schema([Column("n", Type.INTEGER)])


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "xml", "parquet", "pos"])
def test_rename_gives_headers_new_names(tmp_path, suffix):
    write(path := tmp_path / f"a.{suffix}", pa.table({"n": [1], "Mail": ["x"]}))
    assert read(path, rename={"mail": "email"}).schema.names == ["n", "email"]
    assert read_valid_rows(path, build_text_schema("email", "n"), rename={"Mail": "email"}) == [("x", "1")]
    assert read_valid_rows(path, build_text_schema("n", "Mail"), rename={"n": "Mail", "Mail": "n"}) == [
        ("x", "1")
    ]


def test_rename_refuses_a_missing_header_and_a_name_that_is_taken(tmp_path):
    path = write_file(tmp_path, "n,mail\n1,x\n")
    with raises_error(InputError, "column.not_found", parameter="rename", column="mial") as raised:
        read(path, rename={"mial": "email"})
    raised.match(r"mail\?")
    with raises_error(InputError, "column.duplicate", column="n"):
        read(path, rename={"mail": "n"})
    assert read(path, rename={"e": "mail"}).schema.names == ["n", "mail"]


def read_first_dates(directory, *contents):
    paths = [write_file(directory, content, f"{number}.csv") for number, content in enumerate(contents)]
    return [batch.data["day"][0].as_py() for batch in FileSource(paths, DAYS).batches()]


def test_the_files_of_one_load_have_one_date_order(tmp_path):
    day_first = "day\n03/04/2026\n25/04/2026\n"
    assert read_first_dates(tmp_path, "n,Day\n1,03/04/2026\n", day_first) == [date(2026, 4, 3)] * 2
    with raises_error(InputError, "column.ambiguous_notation") as raised:
        read_first_dates(tmp_path, day_first, "day\n03/04/2026\n04/26/2026\n")
    raised.match(r"0\.csv, .* 04/26/2026 in row 3 of .*1\.csv")


@pytest.fixture
def pauses(monkeypatch):
    """Records the waits instead of sleeping. Each one runs the next of `pauses.actions`."""
    pauses = SimpleNamespace(count=0, actions=[])

    def sleep(seconds):
        pauses.count += 1
        if pauses.actions:
            pauses.actions.pop(0)()

    monkeypatch.setattr(file_state, "STABLE_SECONDS", 60)
    monkeypatch.setattr(file_state, "time", SimpleNamespace(**vars(time) | {"sleep": sleep}))
    return pauses


def test_read_waits_for_a_file_that_grows(tmp_path, pauses):
    path = write_file(tmp_path, "n\n1\n")
    pauses.actions = [lambda: path.write_text("n\n1\n2\n"), lambda: path.write_text("n\n1\n2\n3\n")]
    assert read_valid_rows(path) == [(1,), (2,), (3,)]


def test_a_file_that_this_process_wrote_needs_no_wait_until_it_changes(tmp_path, pauses):
    write(path := tmp_path / "a.csv", pa.table({"n": [1]}))
    assert (read_valid_rows(path), pauses.count) == ([(1,)], 0)
    path.write_text("n\n22\n")
    assert (read_valid_rows(path), pauses.count) == ([(22,)], 1)


def test_a_file_that_changes_after_it_was_opened_is_an_error(tmp_path):
    reader = read(path := write_file(tmp_path, "n\n1\n"))
    path.write_text("n\n1\n2\n")
    with raises_error(TransientError, "file.changed"):
        reader.read_all()


def test_using_the_good_rows_and_ignoring_the_rejected_ones_is_an_error(tmp_path):
    reader = read(write_file(tmp_path, "n\n1\nx\n"), NUMBERS)
    with raises_error(InputError, "rejects.unchecked", row=3):
        write(tmp_path / "out.csv", (batch.data for batch in reader))
    assert not (tmp_path / "out.csv").exists()
    assert [row.row for batch in reader for row in batch.rejected] == [3]
    assert write(tmp_path / "out.csv", (batch.data for batch in reader)) == 1


@pytest.mark.parametrize(("reads_rejected", "code"), [(True, 0), (False, 1)])
def test_batches_that_are_kept_for_later_are_checked_when_the_job_ends(
    tmp_path, prefect_server, reads_rejected, code
):
    @step
    def collect_batches():
        [batch] = list(read(write_file(tmp_path, "n\n1\nx\n"), NUMBERS))
        return len(batch.data) + (len(batch.rejected) if reads_rejected else 0)

    @job
    def count_rows():
        collect_batches.submit().result()

    assert return_code(count_rows(return_state=True)) == code


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_keep_far_years(tmp_path, store_schema):
    far, near = datetime(9999, 12, 31), datetime(2026, 1, 2, 3, 4, 5, 6)
    table = pa.table({"at": [far, near], "all": [[far], [near]]})
    pq.write_table(
        table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema
    )
    [first, second] = read_valid_rows(tmp_path / "a.parquet")
    assert (first, second[0]) == ((far, '["9999-12-31T00:00:00"]'), near)
    assert second[1].startswith('["2026-01-02T03:04:05.000006')


def test_int96_nanoseconds_are_not_cut(tmp_path):
    table = pa.table({"at": pa.array([1_000, 1_001], pa.timestamp("ns"))})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    table, _, [rejected] = read(tmp_path / "a.parquet").read_all()
    assert (len(table), rejected.value) == (1, "1970-01-01 00:00:00.000001001")

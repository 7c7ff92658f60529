import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from subjob import rows
from subjob.errors import InputError
from subjob.flows.load_file import load_file
from subjob.streams import spool
from subjob.streams.spool import ObjectSpool, Spool, TextSpool
from tests.support.errors import assert_error, raises_error
from tests.support.spool import fill_temporary_directory


@pytest.fixture(autouse=True)
def _limit_memory(monkeypatch):
    """The first items stay in memory, and the others go to the file."""
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 1_000)
    monkeypatch.setattr(spool, "TEXT_CHUNK_LENGTH", 100)


def test_items_are_read_back_by_index_and_after_pickling(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    items = [{"text": "é" * length} for length in range(100)]
    stored = ObjectSpool()
    for index, item in enumerate(items):
        assert (stored.add(item), stored[index // 2]) == (index, items[index // 2])
    assert list(stored) == list(pickle.loads(pickle.dumps(stored))) == items
    assert not list(tmp_path.iterdir())


def test_threads_share_a_spool():
    stored = ObjectSpool()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda item: stored[stored.add(item)], range(2_000))) == list(range(2_000))


def test_batches_are_counted_and_filtered():
    table = pa.table({"id": range(100)})
    stored = pickle.loads(pickle.dumps(Spool(table.to_batches(7))))
    assert (stored.row_count, pa.Table.from_batches(stored)) == (100, table)
    assert pa.Table.from_batches(stored.filter_rows(np.arange(100) % 40 == 0))["id"].to_pylist() == [
        0,
        40,
        80,
    ]
    assert stored.get_row(99).to_pylist() == [{"id": 99}]


def test_text_is_unchanged():
    lines, stored = [f"{number} é\r\n\r" for number in range(500)], TextSpool()
    for line in lines:
        stored.write(line)
    assert "".join(stored) == "".join(pickle.loads(pickle.dumps(stored))) == "".join(lines)


def test_a_full_directory_is_an_input_error_and_earlier_items_stay_readable(monkeypatch):
    fill_temporary_directory(monkeypatch, free_bytes=100)
    stored = ObjectSpool(["first"])
    with raises_error(InputError, "temporary_file.write_failed") as raised:
        stored.add("x" * 100)
    assert "TMPDIR" in raised.value.remedy
    assert list(stored) == ["first"]


def test_a_partial_write_to_a_real_file_is_reported_once():
    script = """
import resource
from subjob.errors import InputError
from subjob.flows.load_file import load_file
from subjob.streams.spool import ObjectSpool

resource.setrlimit(resource.RLIMIT_FSIZE, (2_500_000, 2_500_000))
stored = ObjectSpool()
try:
    for _ in range(10):
        stored.add(bytes(1_000_000))
except InputError as error:
    print(error.id, sum(map(len, stored)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("temporary_file.write_failed 6000000\n", "")


def write_text():
    with rows.to_text("out.csv") as output:
        output.write("new")


def reject_rows():
    for row in rows.from_file("in.csv"):
        rows.reject(row, "invalid")


STEPS = {
    "cache": lambda: rows.from_file("in.csv").cache(),
    "JSON": lambda: list(rows.from_file("in.json")),
    "to_file": lambda: rows.from_file("in.csv").to_file("out.csv"),
    "to_table": lambda: rows.from_file("in.csv").to_table("shop", "t"),
    "to_text": write_text,
    "reject": reject_rows,
}


@pytest.mark.parametrize("function", STEPS.values(), ids=STEPS)
def test_a_full_directory_fails_a_step_with_code_12(sandbox, monkeypatch, function):
    sandbox.add_connection("shop")
    Path("in.csv").write_text("id,name\n1,a\n")
    Path("in.json").write_text('[{"id": 1}]')
    Path("out.csv").write_text("old")
    fill_temporary_directory(monkeypatch)
    result = sandbox.run(function)
    assert_error(result.error, "temporary_file.write_failed")
    assert (result.code, Path("out.csv").read_text()) == (12, "old")


@pytest.mark.parametrize(("name", "content"), [("in.csv", "id\n2\nx\n"), ("in.json", '[{"id": 2}]')])
def test_a_full_directory_fails_a_load_with_code_12(sandbox, monkeypatch, name, content):
    sandbox.add_table("shop", "t", [{"id": 1}], "id integer")
    Path(name).write_text(content)
    with monkeypatch.context() as patch:
        fill_temporary_directory(patch)
        result = sandbox.run(load_file, name, "shop", "t", "append", max_rejects=1)
    assert_error(result.error, "temporary_file.write_failed")
    assert (result.code, sandbox.table("shop", "t")) == (12, [{"id": 1}])

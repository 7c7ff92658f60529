import tempfile

import pyarrow as pa
import pytest

from subjob.customer360 import split_table
from subjob.customer360.split_table import SplitTable
from subjob.errors import InputError
from subjob.streams import spool
from tests.support.errors import raises_error
from tests.support.spool import fill_temporary_directory

ROWS = pa.table({"email": ["an@x.vn"]})


@pytest.fixture(autouse=True)
def _use_temporary_files(monkeypatch):
    monkeypatch.setattr(split_table, "MEMORY_BYTES", -1)
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)


def test_the_temporary_file_has_no_name(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = SplitTable()
    table.add(0, ROWS)
    assert (table.read(), list(tmp_path.iterdir())) == (ROWS, [])


def test_a_full_temporary_directory_is_explained(monkeypatch):
    fill_temporary_directory(monkeypatch)
    with raises_error(InputError, "temporary_file.write_failed"):
        SplitTable().add(0, ROWS)

import pytest

from subjob.databases import connect
from subjob.sources.files import FileSource
from subjob.writing import History, Load, Writer
from tests.support.files import write_file
from tests.support.sources import build_arrow_source


@pytest.fixture
def db(database):
    with connect(database.url, "shop", writable=True) as db:
        yield db


@pytest.fixture
def write(db, tmp_path):
    """Writes the text of a CSV file, or a dict of columns, to the table `t`."""

    def write(data, if_exists="append", key=(), history=None, schema=None, table="t", **options):
        is_file = isinstance(data, str)
        source = (
            FileSource([write_file(tmp_path, data, "t.csv")], schema)
            if is_file
            else build_arrow_source(data, schema)
        )
        return Writer(db, **options).write([Load(source, table, if_exists, key, history or History())])[0]

    return write

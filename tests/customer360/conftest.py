import pytest

from subjob.databases import connect


@pytest.fixture
def db(new_database):
    with connect(new_database("sqlite").url, "warehouse", writable=True) as db:
        yield db

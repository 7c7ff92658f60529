import pytest

from tests.support.databases import ENGINES


@pytest.fixture(params=ENGINES)
def source(request, new_database):
    return new_database(request.param)


@pytest.fixture(params=ENGINES)
def target(request, new_database):
    return new_database(request.param)


@pytest.fixture
def mysql(new_database):
    return new_database("mysql")


@pytest.fixture
def postgresql(new_database):
    return new_database("postgresql")


@pytest.fixture
def sqlite(new_database):
    return new_database("sqlite")

import itertools
from collections import defaultdict

import pytest

from tests.support.cdc import Mirror, prepare_source
from tests.support.databases import ENGINES


@pytest.fixture(scope="session")
def reusable_databases():
    return defaultdict(list)


@pytest.fixture
def new_database(new_database, reusable_databases):
    """PostgreSQL is slow to create one, and each one slows MySQL's search for foreign keys."""
    created = []

    def create(engine):
        created.append(
            reusable_databases[engine].pop() if reusable_databases[engine] else new_database(engine)
        )
        return created[-1]

    yield create
    for database in created:
        if database.engine == "mysql":
            database.run_sql(f"DROP DATABASE {database.url.rpartition('/')[2]}")
        elif database.engine == "postgresql":
            database.run_sql(
                "DROP SCHEMA public CASCADE", "CREATE SCHEMA public", "GRANT USAGE ON SCHEMA public TO PUBLIC"
            )
            reusable_databases["postgresql"].append(database)


@pytest.fixture
def new_mirror(new_database):
    return lambda source, target: Mirror(prepare_source(new_database(source)), new_database(target))


@pytest.fixture(params=list(itertools.pairwise([*ENGINES, ENGINES[0]])), ids="-to-".join)
def mirror(request, new_mirror):
    """Each engine once as the source, and once as the target."""
    return new_mirror(*request.param)


@pytest.fixture(params=list(itertools.product(ENGINES, ENGINES)), ids="-to-".join)
def any_mirror(request, new_mirror):
    return new_mirror(*request.param)

"""Random schemas and values in all nine directions, and through both dump formats.

Each table goes there and back, and the source's own driver must then see the rows that it wrote.
"""

import pytest

from tests.support.random_tables import SEEDS, create_random_tables
from tests.support.tables import copy, dump, find_differences, load


def assert_round_trip(source, target, queries):
    assert find_differences(source, target) == []
    before = [source.run_sql(select) for select, _ in queries]
    source.run_sql(*(delete for _, delete in queries))
    copy(target, source, "append")
    assert [source.run_sql(select) for select, _ in queries] == before


@pytest.mark.parametrize("seed", SEEDS)
def test_a_copy_keeps_every_value(source, target, seed):
    queries = create_random_tables(source, f"{target.engine} {seed}")
    copy(source, target)
    copy(source, target, "replace")
    assert_round_trip(source, target, queries)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_a_dump_keeps_every_value(source, target, file_format, seed, tmp_path):
    queries = create_random_tables(source, f"{target.engine} {file_format} {seed}")
    dump(source, tmp_path / "dump", file_format)
    load(tmp_path / "dump", target)
    assert_round_trip(source, target, queries)

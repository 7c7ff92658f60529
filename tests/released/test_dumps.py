"""Dumps that version 0.1.0 wrote load whole. It made both from `dump_source.run_sql`, on MariaDB."""

from pathlib import Path

import pytest

from tests.support.tables import find_differences, load, read_structure

HERE = Path(__file__).parent


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_a_dump_loads_with_its_values_and_structure(new_database, file_format):
    source, target = new_database("mysql"), new_database("postgresql")
    source.run_sql(*(HERE / "dump_source.sql").read_text("utf-8").split(";\n")[:-1])
    not_carried = load(HERE / f"dump_{file_format}", target)
    assert {"view names", '"v1.people": comments'} <= set(not_carried)
    assert target.list_tables() == ["orders", "v1.people"]
    assert find_differences(source, target) == []
    (key,) = read_structure(target, "orders").foreign_keys
    assert (key.parent, key.on_delete) == ('"v1.people"', "CASCADE")
    assert target.run_sql('INSERT INTO "v1.people" DEFAULT VALUES RETURNING id, name') == [(8, "none")]

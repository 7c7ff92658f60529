"""A dump is complete or absent, and a damaged one is refused."""

import errno
import json
from decimal import Decimal
from pathlib import Path

import pytest
from pyarrow import parquet

from subjob.errors import InputError, UsageError
from tests.support.errors import raises_error
from tests.support.tables import dump, find_differences, load


@pytest.fixture
def directory(sqlite, tmp_path):
    sqlite.run_sql(
        "CREATE TABLE a (n int)",
        "CREATE TABLE b (t text, x blob)",
        "INSERT INTO b VALUES (NULL, X'00ff'), ('', X''), ('\\N', NULL)",
    )
    dump(sqlite, tmp_path / "dump")
    return tmp_path / "dump"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_the_files_are_plain_and_the_manifest_describes_them(directory):
    assert sorted(read_files(directory)) == ["a.csv", "b.csv", "manifest.json"]
    assert (directory / "b.csv").read_text() == '"t","x"\n,"00ff"\n"",""\n"\\N",\n'
    manifest = json.loads((directory / "manifest.json").read_text())
    assert manifest["format_version"] == 2
    assert [(table["file"], table["rows"], len(table["sha256"])) for table in manifest["tables"]] == [
        ("a.csv", 0, 64),
        ("b.csv", 3, 64),
    ]


def test_parquet_has_real_types(mysql, tmp_path):
    mysql.run_sql(
        "CREATE TABLE t (n bigint unsigned, d decimal(65,2), day date)",
        "INSERT INTO t VALUES (1, 0.1, '2026-01-31')",
    )
    dump(mysql, tmp_path, "parquet")
    (row,) = parquet.read_table(tmp_path / "t.parquet").to_pylist()
    assert (row["n"], row["d"], row["day"].day) == (1, Decimal("0.10"), 31)


@pytest.mark.parametrize(
    ("name", "damage", "error_id"),
    [
        ("b.csv", None, "file.not_found"),
        ("b.csv", lambda data: data[:-6], "dump.size_mismatch"),
        ("b.csv", lambda data: data.replace(b"ff", b"fe"), "dump.checksum_mismatch"),
        ("manifest.json", None, "dump.manifest_missing"),
        ("manifest.json", lambda data: data[:-20], "dump.invalid_manifest"),
        ("manifest.json", lambda data: b"[]", "dump.invalid_manifest"),
        ("manifest.json", lambda data: data.replace(b'"t"', b'"u"'), "dump.checksum_mismatch"),
        ("manifest.json", lambda data: data.replace(b'version": 2', b'version": 3'), "dump.newer_format"),
    ],
)
def test_a_damaged_dump_is_refused_before_the_target_changes(directory, new_database, name, damage, error_id):
    path, target = directory / name, new_database("sqlite")
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with raises_error(InputError, error_id, path=directory if error_id == "dump.manifest_missing" else path):
        load(directory, target)
    assert target.list_tables() == []


def test_an_earlier_dump_is_replaced_only_with_overwrite_and_by_a_complete_one(directory, sqlite):
    (directory / "notes.txt").write_text("mine")
    before = read_files(directory)
    with raises_error(UsageError, "file.exists") as raised:
        dump(sqlite, directory, "parquet")
    assert "overwrite" in str(raised.value)
    sqlite.run_sql("INSERT INTO b VALUES (CAST(X'ff' AS text), NULL)")
    with raises_error(InputError, "value.unfit", column="t", row=4):
        dump(sqlite, directory, overwrite=True)
    assert read_files(directory) == before
    sqlite.run_sql("DROP TABLE b")
    dump(sqlite, directory, "parquet", overwrite=True)
    assert sorted(read_files(directory)) == ["a.parquet", "manifest.json", "notes.txt"]


def test_an_earlier_dump_stays_if_the_new_manifest_cannot_be_written(directory, sqlite, monkeypatch):
    def fail_with_full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = read_files(directory)
    monkeypatch.setattr(Path, "write_text", fail_with_full_disk)
    with raises_error(InputError, "file.unwritable"):
        dump(sqlite, directory, "parquet", overwrite=True)
    assert read_files(directory) == before


def test_a_dump_deletes_the_staging_directory_of_a_killed_run(directory, sqlite):
    (directory / ".unfinished-1").mkdir()
    (directory / ".unfinished-1" / "a.csv").touch()
    dump(sqlite, directory, overwrite=True)
    assert sorted(read_files(directory)) == ["a.csv", "b.csv", "manifest.json"]


def test_each_table_name_gives_a_distinct_file_in_the_directory(postgresql, new_database, tmp_path):
    postgresql.run_sql(
        *(
            f'CREATE TABLE "{name}" AS SELECT NULL::int AS n FROM generate_series(1, 2)'
            for name in ("../a", "T", "t", "a/b", "a_b")
        )
    )
    dump(postgresql, tmp_path / "dump")
    assert len({name.lower() for name in read_files(tmp_path / "dump")}) == 6
    target = new_database("postgresql")
    load(tmp_path / "dump", target)
    assert find_differences(postgresql, target) == []

"""Which files `forget` lists."""

import gzip
import zipfile

import pyarrow as pa
import pytest

from subjob.customer360.reports.file_search import find_files_containing
from subjob.files import write

NAMES = ["csv", "csv.gz", "psv", "tsv", "pos", "pos.gz", "json", "jsonl.gz", "xml", "xlsx", "parquet"]


@pytest.mark.parametrize("identifier", ["C001", "hà01", "an@x.vn"])
def test_every_format_that_subjob_writes(tmp_path, identifier):
    rows = pa.table({"points": [7], "id": [identifier.upper()], "name": ["AN"]})
    others = pa.table({"points": [7], "id": ["C002"], "name": ["BICH"]})
    for directory, table in (("matching", rows), ("others", others)):
        for suffix in NAMES:
            write(tmp_path / directory / f"export.{suffix}", table)
        for encoding in ("utf-16", "cp1252"):
            write(tmp_path / directory / f"{encoding}.csv", table, encoding=encoding)
        line = f"02:00:01 | ROWLEVEL | {table['id'][0]} | AN | ltv 5"
        (tmp_path / directory / "run.log").write_text(line)
        with zipfile.ZipFile(tmp_path / directory / "old.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("run.log.1", gzip.compress(line.encode()))
            archive.writestr("empty", "")
    expected = [path for path in sorted((tmp_path / "matching").iterdir()) if path.suffix != ".yaml"]
    assert find_files_containing(tmp_path, [identifier]) == expected


def test_longer_values_are_not_listed_but_files_that_cannot_be_searched_are(tmp_path):
    (tmp_path / "a.csv").write_text("C0011,XC001,REF-C001,tran.an@x.vn,an@x.vn.com\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"C002\n" * 1000)[:30])
    (tmp_path / "c.pdf").write_bytes(b"%PDF-1.7")
    assert [path.name for path in find_files_containing(tmp_path, ["C001", "an@x.vn"])] == [
        "b.csv.gz",
        "c.pdf",
    ]


def test_a_symbolic_link_to_the_runs_directory_is_searched(tmp_path):
    output_directory, run_directory = tmp_path / "output", tmp_path / "volume" / "first"
    output_directory.mkdir()
    run_directory.mkdir(parents=True)
    (run_directory / "warnings.csv").write_text("C001,invalid_phone")
    (output_directory / "runs").symlink_to(run_directory.parent)
    assert find_files_containing(output_directory, ["C001"]) == [output_directory / "runs/first/warnings.csv"]

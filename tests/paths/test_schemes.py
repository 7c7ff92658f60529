"""An address with an unsupported scheme is an error wherever a path is read or written."""

from pathlib import Path

import pytest

from subjob import (
    archive_files,
    copy_files,
    delete_files,
    list_files,
    move_files,
    require_file,
    rows,
    send_mail,
    unzip_files,
    zip_files,
)
from subjob.flows.dump_tables import dump_tables
from subjob.flows.export_query import export_query
from subjob.flows.load_file import load_file
from subjob.paths import as_path
from tests.support.errors import assert_error

ADDRESS = "gopher://files.invalid/in"


@pytest.mark.parametrize(
    "use_address",
    [
        lambda: copy_files("a.csv", ADDRESS),
        lambda: move_files("a.csv", Path(ADDRESS)),
        lambda: move_files("a.csv", Path(ADDRESS).absolute()),
        lambda: archive_files("a.csv", ADDRESS),
        lambda: delete_files(f"{ADDRESS}/*.csv"),
        lambda: list_files(ADDRESS),
        lambda: zip_files("a.csv", f"{ADDRESS}/a.zip"),
        lambda: unzip_files(f"{ADDRESS}/a.zip", "out"),
        lambda: require_file(f"{ADDRESS}/a.csv"),
        lambda: send_mail("Report", to="ann@example.com", attachments=f"{ADDRESS}/a.csv"),
        lambda: rows.from_file(f"{ADDRESS}/a.csv"),
        lambda: rows.from_file("a.csv").to_file(f"{ADDRESS}/a.csv"),
        lambda: rows.to_text(f"{ADDRESS}/a.txt"),
        lambda: load_file(f"{ADDRESS}/a.csv", "shop"),
        lambda: export_query(source="shop", query="SELECT 1 AS id", file=f"{ADDRESS}/a.csv"),
        lambda: dump_tables(source="shop", directory=ADDRESS),
    ],
)
def test_an_unknown_scheme_is_a_usage_error(sandbox, use_address):
    sandbox.add_table("shop", "sales", [{"id": 1}])
    input_path = sandbox.add_file("a.csv", "id\n1\n")
    result = sandbox.run(use_address)
    assert_error(result.error, "path.unsupported_scheme")
    assert (result.code, "gopher://" in result.message) == (11, True)
    assert (input_path.exists(), Path("gopher:").exists()) == (True, False)


@pytest.mark.parametrize("path", ["C:/data/a.csv", "in/10:30.csv", "in/report:final.csv"])
def test_a_colon_in_a_local_path_is_not_a_scheme(path):
    assert as_path(path) == Path(path)

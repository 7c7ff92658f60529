"""The files of runs that start in the same minute, and their removal."""

import errno
from pathlib import Path

import pytest

from subjob.flows.clean_up import clean_up
from tests.support.customer_shop import MEMBERS, insert_sales
from tests.support.runs import read_artifacts, read_last_run


@pytest.fixture
def shop(new_shop, set_keys, set_clock):
    shop = new_shop("sqlite", "sqlite")
    set_keys({"timezone": "UTC"})
    set_clock("2021-03-04T02:00Z")
    return shop


def read_listed_files(shop, **parameters):
    """Run the flow, and return the content of each file that its summary lists."""
    shop.run(**parameters)
    (summary,) = [
        item.data for item in read_artifacts(read_last_run("customer-360").id) if item.key == "customer-360"
    ]
    table = summary.partition("### Files written")[2].partition("###")[0].replace("\\", "")
    rows = [line.strip("| ").split(" | ") for line in table.strip().splitlines()[2:]]
    return {Path(directory, name): Path(directory, name).read_bytes() for name, directory in rows}


def test_each_run_keeps_its_files_and_the_documented_names_hold_the_latest(shop):
    first = read_listed_files(shop)
    insert_sales(shop.pos, ("C002", 10**8))
    second = read_listed_files(shop)
    shop.write_members(*MEMBERS[:2], "C003,cuong,cuong@x.vn,,")
    third = read_listed_files(shop, code=0)
    assert [len(files) for files in (first, second, third)] == [4, 5, 4]  # the second has movers
    for files in (first, second):
        assert {path: path.read_bytes() for path in files} == files
    latest = {path.name: path.read_bytes() for path in shop.output_directory.glob("*.*")}
    assert latest == {path.name: content for path, content in third.items()}


def test_two_what_ifs_keep_their_files_without_hard_links(shop, monkeypatch):
    def refuse_link(path, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    shop.run()
    first = read_listed_files(shop, keys={"rules.ltv_threshold": "1"}, code=0, dry_run=True)
    read_listed_files(shop, code=0, dry_run=True)
    assert sorted(path.name for path in first) == [
        "differences_20210304_0200.csv",
        "would_move_20210304_0200.csv",
    ]
    assert {path: path.read_bytes() for path in first} == first
    assert (shop.read_csv("differences"), list(shop.output_directory.glob("would_move*"))) == ([], [])


def test_clean_up_removes_the_run_directories_but_not_a_users_file(shop, set_clock):
    shop.run()
    shop.run(code=0, dry_run=True)
    (note := shop.list_run_directories()[0] / "note.txt").write_text("checked")
    set_clock("2999-01-01T00:00Z")
    clean_up()
    remaining = {path for path in shop.output_directory.rglob("*") if not path.name.startswith("etl_events")}
    assert remaining == {shop.output_directory / "runs", note.parent, note}

"""The steps that list, copy, move, archive, delete, zip and unzip files."""

import errno
import os
import time
from datetime import timedelta
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import pytest

from subjob import (
    archive_files,
    copy_files,
    delete_files,
    job,
    list_files,
    move_files,
    require_file,
    rows,
    step,
    unzip_files,
    zip_files,
)
from subjob.errors import InputError
from subjob.files import transfers, zips
from subjob.tasks import files as file_steps
from tests.support.errors import assert_error, raises_error


@pytest.fixture
def inputs(sandbox):
    for name, text in {"in/a.csv": "id\n1\n", "in/b.csv": "id\n2\n", "in/x/c.csv": "id\n3\n"}.items():
        sandbox.add_file(name, text)
    return read_tree()


def read_tree(directory="."):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and path.suffix != ".sqlite")
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in paths if path.parts[0] != "output"
    }


def run_every_step():
    packed = zip_files("in", "all.zip")
    copies = copy_files("in/**/*.csv", "copy")
    moved = move_files(copies[0], "moved", name="first.csv")
    unpacked = unzip_files([packed], "unpacked")
    archived = archive_files("in/*.csv", "done")
    return moved, unpacked, archived, delete_files(["copy", "missing.csv"], folders=True)


def test_each_step(sandbox, inputs):
    originals = read_tree("in")
    moved, unpacked, archived, deleted = sandbox.run(run_every_step).value
    assert (moved, deleted, Path("copy").exists()) == ([Path("moved/first.csv")], 2, False)
    assert (read_tree("unpacked"), len(unpacked)) == (originals, 3)
    assert [path.read_bytes() for path in [*moved, *archived]] == [b"id\n1\n", b"id\n1\n", b"id\n2\n"]
    assert list(read_tree("in")) == ["x/c.csv"]


def test_a_dry_run_changes_nothing(sandbox, inputs):
    result = sandbox.run(run_every_step, dry_run=True)
    assert (result.code, read_tree()) == (0, inputs)


def test_listing(sandbox, inputs):
    os.utime("in/b.csv", (0, 0))
    lists = sandbox.run(lambda: [list_files("in", timedelta(days=1)), list_files("no.csv")]).value
    assert lists == [[Path("in/b.csv")], []]


@pytest.mark.parametrize(
    ("call", "error_id", "path"),
    [
        (lambda: move_files("in/*.csv", "out"), "file.exists", "out/b.csv"),
        (lambda: copy_files("in/*.csv", "out"), "file.exists", "out/b.csv"),
        (lambda: zip_files("in/*.csv", "out/b.csv"), "file.exists", "out/b.csv"),
        (
            lambda: move_files(["in/b.csv", "out/b.csv"], "new", overwrite=True),
            "file.target_collision",
            "new/b.csv",
        ),
        (lambda: move_files("in/a.csv", "in/x/..", overwrite=True), "file.target_is_source", "in/x/../a.csv"),
        (lambda: move_files("in/*.csv", "new", name="one.csv"), "parameter.conflict", None),
        (lambda: move_files(["in/a.csv", "in/no.csv"], "new"), "file.not_found", "in/no.csv"),
        (lambda: delete_files(["in/a.csv", "out"]), "file.is_directory", "out"),
        (lambda: delete_files(".", folders=True), "directory.protected", "."),
        (lambda: delete_files("", folders=True), "path.empty", None),
    ],
)
def test_nothing_is_overwritten_or_lost_unasked(sandbox, inputs, call, error_id, path):
    sandbox.add_file("out/b.csv", "other")
    before = read_tree()
    assert_error(sandbox.run(call).error, error_id, path=path)
    assert read_tree() == before


def test_deleting_a_directory_follows_no_link(sandbox, inputs):
    Path("tmp").mkdir()
    Path("tmp/link").symlink_to(Path("in").absolute())
    assert sandbox.run(delete_files, "tmp", folders=True).value == 1
    assert read_tree() == inputs


def test_a_move_to_another_file_system_deletes_the_source_last(tmp_path, monkeypatch):
    def fail(code):
        def call(*_):
            raise OSError(code, os.strerror(code))

        return call

    source, target = tmp_path / "a", tmp_path / "other/a"
    source.write_text("data")
    source.chmod(0o600)
    monkeypatch.setattr(transfers, "rename_file", fail(errno.EXDEV))
    with monkeypatch.context() as full_disk, raises_error(InputError, "file.unwritable") as raised:
        full_disk.setattr(os, "fsync", fail(errno.ENOSPC))
        transfers.move_file(source, target)
    raised.match("No space")
    assert read_tree(tmp_path) == {"a": b"data"}
    transfers.move_file(source, target)
    assert (read_tree(tmp_path), target.stat().st_mode & 0o777) == ({"other/a": b"data"}, 0o600)


def build_link_member(name):
    member = ZipInfo(name)
    member.external_attr = 0o120777 << 16
    return member


@pytest.mark.parametrize(
    ("member", "error_id"),
    [
        ("../evil", "zip.unsafe_member"),
        ("x\\..\\..\\evil", "zip.unsafe_member"),
        ("C:evil", "zip.unsafe_member"),
        ("./good", "zip.unsafe_member"),
        (build_link_member("link"), "zip.unsafe_member"),
        ("linked/evil", "zip.unsafe_target"),
        ("taken", "file.exists"),
    ],
)
def test_a_bad_archive_unpacks_nothing(sandbox, member, error_id):
    sandbox.add_file("out/taken", "mine")
    Path("out/linked").symlink_to(sandbox.folder / "elsewhere")
    with ZipFile("a.zip", "w") as archive:
        archive.writestr("good", "data")
        archive.writestr(member, "data")
    before, result = read_tree(), sandbox.run(unzip_files, "a.zip", "out")
    assert_error(result.error, error_id)
    assert (result.code, read_tree()) == (12, before)


def test_an_archive_that_is_too_large_or_damaged(tmp_path, monkeypatch):
    with ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "x" * 2000)
    with raises_error(InputError, "zip.too_large"):
        zips.unpack_archive(path, tmp_path / "out", 1e-6)
    path.write_bytes(path.read_bytes().replace(b"xxx", b"xyx", 1))
    with raises_error(InputError, "zip.invalid"):
        zips.unpack_archive(path, tmp_path / "out")
    monkeypatch.setattr(zips, "MAX_FILES", 0)
    with raises_error(InputError, "zip.too_many_files"):
        zips.unpack_archive(path, tmp_path / "out")


def test_archiving_twice_into_a_directory_among_the_inputs(sandbox, inputs):
    first = sandbox.run(archive_files, "in", "in/done").value
    sandbox.add_file("in/a.csv", "new")
    [second] = sandbox.run(archive_files, "in", "in/done").value
    assert [path.read_text() for path in (*first, second)] == ["id\n1\n", "id\n2\n", "id\n3\n", "new"]


def write_late_file(path):
    """File timestamps lag the clock by up to one tick, so write until the file's is later than this call."""
    start, path = time.time(), Path(path)
    while not path.exists() or path.stat().st_ctime <= start:
        path.write_text("id\n9\n")


def read_all(files):
    list(rows.from_file(files))


@pytest.mark.parametrize(
    ("use", "remove"),
    [
        (read_all, lambda files: archive_files(files, "done")),
        (read_all, lambda files: move_files(files, "done")),
        (read_all, delete_files),
        (lambda files: zip_files(files, "all.zip"), delete_files),
        (lambda files: copy_files(files, "sent"), delete_files),
        (list_files, delete_files),
    ],
)
def test_a_file_that_arrives_after_the_others_were_read_stays(sandbox, inputs, use, remove):
    def run_nightly():
        use("in/*.csv")
        zip_files("in/x/c.csv", "in/own.csv")
        write_late_file("in/late.csv")
        remove("in/*.csv")

    assert sandbox.run(run_nightly).code == 0
    assert list(Path("in").glob("*.csv")) == [Path("in/late.csv")]


@pytest.mark.parametrize("use", [list_files, lambda files: copy_files(files, "sent")])
def test_a_file_that_arrives_after_none_was_found_stays(sandbox, inputs, use):
    def run_nightly():
        assert use("in/*.txt") == []
        copy_files("in/a.csv", "in", name="own.txt")
        write_late_file("in/late.txt")
        delete_files("in/*.txt")

    assert sandbox.run(run_nightly).code == 0
    assert list(Path("in").glob("*.txt")) == [Path("in/late.txt")]


def test_an_old_file_that_stays_gives_a_warning(sandbox, inputs):
    def run_nightly():
        read_all("in/a.csv")
        move_files("in/*.csv", "work")

    [warning] = sandbox.run(run_nightly).warnings
    assert (warning.code, "in/b.csv" in warning.message) == (2, True)


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("moves_before_failure", [1, 2])
def test_a_run_is_resumed_after_its_inputs_were_archived(
    sandbox, inputs, monkeypatch, checkpoint, moves_before_failure
):
    sandbox.add_connection("db")
    moves = []

    def move_then_fail(source, target, **options):
        transfers.move_file(source, target, **options)
        moves.append(source)
        if len(moves) == moves_before_failure and not Path("failed").exists():
            sandbox.add_file("failed", "")
            sandbox.add_file("in/a.csv", "id\n100\n")  # the next day's file
            raise ZeroDivisionError

    @step(checkpoint=checkpoint)
    def load():
        rows.from_file("in/*.csv").to_table("db", "t", if_exists="replace")

    @job(retries=1)
    def run_nightly():
        require_file("in/b.csv")
        load()
        archive_files("in/*.csv", "done")
        return [row.id for row in rows.from_file("in/*.csv")]

    monkeypatch.setattr(file_steps, "move_file", move_then_fail)
    result = sandbox.run(run_nightly)
    assert (result.code, result.value) == (0, [100]), result.message
    assert sandbox.table("db", "t", "id") == [{"id": 1}, {"id": 2}]
    assert sorted(read_tree("done").values()) == [b"id\n1\n", b"id\n2\n"]


def test_what_a_skipped_step_archived_is_not_found_again(sandbox, inputs):
    seen = []

    @step(checkpoint=True)
    def archive_first_delivery():
        archive_files("in/*.csv", "done")

    @job(retries=1)
    def run_nightly():
        archive_first_delivery()
        sandbox.add_file("in/late.csv", "id\n9\n")
        seen.append([row.id for row in rows.from_file("in/*.csv")])
        assert len(seen) == 2

    assert (sandbox.run(run_nightly).code, seen) == (0, [[9], [9]])


def test_a_resumed_run_keeps_its_lists_and_results(sandbox, inputs):
    results = []

    @job(retries=1)
    def run_nightly():
        files = list_files("in/*.csv")
        packed = zip_files(files, "a.zip")
        copies = copy_files(files, "copy")
        unpacked = unzip_files(packed, "out")
        results.append((files, copies, unpacked, delete_files([*files, packed])))
        sandbox.add_file("in/new.csv", "id\n9\n")
        assert len(results) == 2

    assert sandbox.run(run_nightly).code == 0
    assert results[0] == results[1]

"""Reading the one data file of a zip archive, and Deflate64."""

import struct
import zlib
from zipfile import ZIP_DEFLATED, ZipFile

import inflate64
import pyarrow as pa
import pytest

from subjob.errors import InputError, UsageError
from subjob.files import read, write, zips
from subjob.sources.file_patterns import group_files_by_table
from tests.support.errors import raises_error
from tests.support.files import read_valid_rows


def write_archive(path, members):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_deflate64_archive(path, content, crc):
    """Store the compressed bytes, then patch the method, CRC and size in both headers."""
    deflater = inflate64.Deflater()
    with ZipFile(path, "w") as archive:
        archive.writestr("stock.csv", deflater.deflate(content) + deflater.flush())
    data = bytearray(path.read_bytes())
    for method_offset in (8, data.rindex(b"PK\x01\x02") + 10):
        struct.pack_into("<H", data, method_offset, 9)
        struct.pack_into("<I", data, method_offset + 6, crc)
        struct.pack_into("<I", data, method_offset + 14, len(content))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "xml", "parquet"])
def test_the_data_file_is_read_in_the_format_of_its_own_suffix(tmp_path, suffix):
    write(member_path := tmp_path / f"stock.{suffix}", pa.table({"id": [1, 2], "city": ["Huế", "Graz"]}))
    members = {"README.txt": "x", "__MACOSX/._stock": "x", "out/": "", "layout.pdf": "x"}
    members[f"out/{member_path.name}"] = member_path.read_bytes()
    assert read_valid_rows(write_archive(tmp_path / "export.ZIP", members)) == [(1, "Huế"), (2, "Graz")]


def test_the_default_table_name_has_no_suffix(tmp_path):
    write_archive(tmp_path / "stock.csv.zip", {"a.csv": "id\n1\n"})
    assert list(group_files_by_table(str(tmp_path / "*.zip"), None)) == ["stock"]


@pytest.mark.parametrize(
    ("members", "error_id"),
    [({"a.csv": "x", "b.txt": "y"}, "zip.multiple_data_files"), ({}, "zip.no_data_file")],
)
def test_an_archive_without_exactly_one_data_file_is_refused(tmp_path, members, error_id):
    with raises_error(InputError, error_id, count=len(members) or None):
        read(write_archive(tmp_path / "a.zip", members))


def test_deflate64_is_read_and_unpacked(tmp_path):
    # The second half repeats the first at a distance that only Deflate64's 64 KiB window reaches.
    numbers = [number * 7919 % 1_000_003 for number in range(7000)] * 2
    content = ("id\n" + "".join(f"{number}\n" for number in numbers)).encode()
    path = write_deflate64_archive(tmp_path / "a.zip", content, zlib.crc32(content))
    assert read_valid_rows(path) == [(number,) for number in numbers]
    zips.unpack_archive(path, tmp_path / "out")
    assert (tmp_path / "out/stock.csv").read_bytes() == content


def test_a_member_above_the_size_limit_is_refused_before_it_is_read(tmp_path):
    with ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "id\n1\n")
        archive.getinfo("a.csv").file_size = 21 * 2**30
    with raises_error(InputError, "zip.too_large") as raised:
        read(path)
    raised.match("(?s)20 GiB.*max_gigabytes")


def test_a_corrupt_deflate64_member_is_refused(tmp_path):
    with raises_error(InputError, "zip.invalid"):
        read(write_deflate64_archive(tmp_path / "a.zip", b"id\n1\n", crc=1))


def test_plain_text_is_not_written_under_a_zip_suffix(tmp_path):
    with raises_error(UsageError, "file.unsupported_suffix"):
        write(tmp_path / "a.csv.zip", pa.table({"id": [1]}))


@pytest.mark.parametrize("open_archive", [read, lambda path: zips.unpack_archive(path, path.parent / "out")])
def test_an_encrypted_member_is_refused(tmp_path, open_archive):
    with ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "id\n1\n")
        archive.getinfo("a.csv").flag_bits |= 1
    with raises_error(InputError, "zip.encrypted", path=path):
        open_archive(path)

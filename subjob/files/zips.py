"""Packing files into a zip archive, and unpacking one safely."""

import re
import shutil
import stat
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from subjob.errors import InputError
from subjob.files.disk import CHUNK_BYTES, translate_read_errors, write_atomically
from subjob.files.file_state import check_unchanged, wait_until_file_stable
from subjob.files.transfers import translate_os_errors
from subjob.files.zip_members import MAX_GIGABYTES, check_members, get_member_path, open_archive, open_member

MAX_FILES = 100_000
_ZIP_YEARS = ((1980, 1, 1, 0, 0, 0), (2107, 12, 31, 0, 0, 0))  # the times that the format can hold


def pack_archive(files: Mapping[str, Path], archive: Path, overwrite: bool) -> None:
    """`files` maps each name in the archive to its source."""
    states = {name: wait_until_file_stable(path) for name, path in files.items()}
    with write_atomically(archive, overwrite) as partial_path, ZipFile(partial_path, "w") as zip_file:
        for name, path in files.items():
            modified = time.localtime(states[name].modified_ns // 10**9)[:6]
            member = ZipInfo(name, min(max(modified, _ZIP_YEARS[0]), _ZIP_YEARS[1]))
            member.compress_type, member.file_size = ZIP_DEFLATED, states[name].size
            with (
                translate_os_errors(path, "packed"),
                path.open("rb") as file,
                zip_file.open(member, "w") as output,
            ):
                shutil.copyfileobj(file, output, CHUNK_BYTES)
            check_unchanged(path, states[name])


def unpack_archive(
    archive: Path, directory: Path, max_gigabytes: float = MAX_GIGABYTES
) -> list[PurePosixPath]:
    """Unpack into the empty local `directory`, and return the member paths. Nothing is written outside it."""
    wait_until_file_stable(archive)
    with translate_read_errors(archive), archive.open("rb") as file:
        try:
            with open_archive(file, archive) as zip_file:
                members = _validate_members(archive, zip_file.infolist(), max_gigabytes)
                for name, member in members.items():
                    (directory / name).parent.mkdir(parents=True, exist_ok=True)
                    with open_member(zip_file, member) as content, (directory / name).open("xb") as output:
                        shutil.copyfileobj(content, output, CHUNK_BYTES)
        except (OSError, ValueError) as error:
            cause = f"{archive} can't be unpacked: {getattr(error, 'strerror', None) or error}."
            remedy = "Check the free space in TMPDIR, and that the archive is not damaged."
            raise InputError(cause, remedy, id="zip.unpack_failed", path=archive) from None
    return sorted(members)


def _validate_members(
    archive: Path, all_members: list[ZipInfo], max_gigabytes: float
) -> dict[PurePosixPath, ZipInfo]:
    if len(all_members) > MAX_FILES:
        raise InputError(
            f"{archive} holds more than {MAX_FILES:,} files.",
            "Split it.",
            id="zip.too_many_files",
            path=archive,
        )
    check_members(archive, all_members, max_gigabytes)
    members: dict[PurePosixPath, ZipInfo] = {}
    for member in all_members:
        name, problem = get_member_path(member), ""
        if name is None:
            continue
        if name.is_absolute() or ".." in name.parts or re.match("[A-Za-z]:", member.filename):
            problem = "would be written outside the target directory"
        elif stat.S_ISLNK(member.external_attr >> 16):
            problem = "is a link"
        elif name in members:
            problem = "is a duplicate"
        if problem:
            raise InputError(
                f"In {archive}, {member.filename!r} {problem}.",
                "Nothing was unpacked. Ask for a new archive.",
                id="zip.unsafe_member",
                path=archive,
            )
        members[name] = member
    return members

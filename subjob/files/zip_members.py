"""Reading the members of a zip archive."""

import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path, PurePosixPath
from typing import IO, Any, override
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from subjob.errors import InputError

MAX_GIGABYTES = 20
_DEFLATE64 = 9  # the compression method that Windows Explorer uses for large files
_INFLATE_BYTES = 4096  # of input for each call; Deflate64 can expand it 20,000 times
_NON_DATA_NAME = re.compile(
    r"(?i)\..*|(?:read.?me|licen[cs]e)(?:\.txt)?|thumbs\.db|.*\.(?:md|pdf|docx?|rtf|html?|xsd|md5|sha\d+)"
)


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


@contextmanager
def open_archive(file: IO[bytes], path: Path) -> Iterator[ZipFile]:
    """Open `file` as a zip archive, and report corruption found within the block as an InputError."""
    try:
        with ZipFile(file) as archive:
            yield archive
    except BadZipFile, EOFError, zlib.error, lzma.LZMAError, UnicodeDecodeError:
        raise InputError(
            f"{path} is damaged, or is not a zip archive.", "Copy it again.", id="zip.invalid", path=path
        ) from None
    except NotImplementedError as error:
        raise InputError(
            f"{path} can't be unpacked: {error}.",
            "Ask for an archive with Deflate compression.",
            id="zip.unsupported_compression",
            path=path,
        ) from None


def get_member_path(member: ZipInfo) -> PurePosixPath | None:
    """Return the member's path, or None for a directory or macOS metadata."""
    name = member.filename.replace("\\", "/")  # some Windows programs write backslashes
    return None if name.endswith("/") or name.startswith("__MACOSX/") else PurePosixPath(name)


def find_data_member(archive: ZipFile, path: Path) -> ZipInfo:
    """Return the only member that is not documentation, a checksum or a hidden file."""
    members = [
        member
        for member in archive.infolist()
        if (member_path := get_member_path(member)) and not _NON_DATA_NAME.fullmatch(member_path.name)
    ]
    if not members:
        raise InputError(
            f"{path} holds no data file.",
            "Check that it is the right archive.",
            id="zip.no_data_file",
            path=path,
        )
    if len(members) > 1:
        names = ", ".join(member.filename for member in members[:10])
        raise InputError(
            f"{path} holds {len(members):,} data files: {names}{', …' if len(members) > 10 else ''}.",
            "Only an archive with one data file can be read directly. "
            "Unpack it, for example with the step unzip_files, and read the unpacked files.",
            id="zip.multiple_data_files",
            path=path,
            count=len(members),
        )
    check_members(path, members)
    return members[0]


def check_members(path: Path, members: list[ZipInfo], max_gigabytes: float = MAX_GIGABYTES) -> None:
    if sum(member.file_size for member in members) > max_gigabytes * 2**30:
        remedy = "If that is expected, unpack it with the step unzip_files and a higher max_gigabytes."
        raise InputError(
            f"{path} unpacks to more than {max_gigabytes:g} GiB.", remedy, id="zip.too_large", path=path
        )
    for member in members:
        if member.flag_bits & 1:
            cause = f"In {path}, {member.filename!r} is encrypted."
            raise InputError(cause, "Decrypt the archive first.", id="zip.encrypted", path=path)


def open_member(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    """Open a member for reading. It yields at most its declared size, and its CRC is checked at the end."""
    if member.compress_type != _DEFLATE64:
        return archive.open(member)
    # zipfile has no Deflate64 decoder, but it returns the compressed bytes of a member marked as stored.
    raw_member = copy(member)
    raw_member.compress_type, raw_member.file_size = ZIP_STORED, member.compress_size
    del raw_member.CRC  # it is the checksum of the decompressed bytes
    return io.BufferedReader(_Deflate64Reader(archive.open(raw_member), member))


class _Deflate64Reader(io.RawIOBase):
    def __init__(self, compressed: IO[bytes], member: ZipInfo) -> None:
        self._compressed, self._member = compressed, member
        self._chunks, self._pending = self._decompress_chunks(), memoryview(b"")

    def _decompress_chunks(self) -> Iterator[bytes]:
        import inflate64

        inflater, size, crc = inflate64.Inflater(), 0, 0
        while size <= self._member.file_size and (data := self._compressed.read(_INFLATE_BYTES)):
            try:
                chunk = inflater.inflate(data)
            except (inflate64.error, ValueError) as error:
                raise BadZipFile(str(error)) from error
            size, crc = size + len(chunk), zlib.crc32(chunk, crc)
            if chunk and size <= self._member.file_size:
                yield chunk
        if (size, crc) != (self._member.file_size, self._member.CRC):
            raise BadZipFile(f"Bad size or CRC-32 for {self._member.filename!r}")

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._pending))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size

    @override
    def close(self) -> None:
        self._compressed.close()
        super().close()

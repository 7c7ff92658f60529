"""A temporary directory that runs out of space."""

import errno
import io
import os

from subjob.streams import spool


def fill_temporary_directory(monkeypatch, free_bytes=0):
    """Make every spool use its file, which accepts `free_bytes`. A write may be partial."""

    class LimitedFile(io.BytesIO):
        def write(self, data):
            if self.tell() >= free_bytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data[: free_bytes - self.tell()])

    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "TEXT_CHUNK_LENGTH", 0)
    monkeypatch.setattr(spool, "TemporaryFile", lambda **_: LimitedFile())

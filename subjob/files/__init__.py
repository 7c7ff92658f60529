"""One `read` and one `write` for every file format."""

from subjob.files.batches import Batch, Rejected
from subjob.files.disk import write_atomically
from subjob.files.file_state import wait_until_file_stable
from subjob.files.formats import write
from subjob.files.reader import Reader, read

__all__ = [
    "Batch",
    "Reader",
    "Rejected",
    "read",
    "wait_until_file_stable",
    "write",
    "write_atomically",
]

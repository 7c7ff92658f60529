"""A file that grows while a job waits for it, with no thread and no real delay."""

import time
from types import SimpleNamespace


def append_while_waiting(monkeypatch, path, chunks):
    """Append the next chunk to `path` in place of each sleep of the wait for a stable file."""
    remaining_chunks = iter(chunks)

    def append_chunk(seconds):
        with path.open("a") as file:
            file.write(next(remaining_chunks, ""))

    # At the time of the last change, every file looks as if it is still being written.
    clock = SimpleNamespace(sleep=append_chunk, time=lambda: path.stat().st_mtime, monotonic=time.monotonic)
    monkeypatch.setattr("subjob.files.file_state.time", clock)

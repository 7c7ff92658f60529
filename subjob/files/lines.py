"""A text file as blocks of whole lines."""

from collections.abc import Iterator
from pathlib import Path

from subjob.errors import InputError
from subjob.files import limits
from subjob.files.disk import iter_text_chunks
from subjob.files.options import FileOptions

_END_OF_FILE_MARK = b"\x1a"  # left by DOS tools, such as `copy a+b`


def iter_line_blocks(path: Path, options: FileOptions, scale: int = 1) -> Iterator[bytes]:
    """Yield the file in UTF-8, split only between lines. `scale` multiplies the size of the blocks."""
    partial_line, is_first = b"", True
    for text in iter_text_chunks(path, options, scale):
        if is_first and "\0" in text[:100].partition("\n")[0]:
            raise InputError(
                f"{path} is not text: it starts with NUL bytes.",
                "If it is a workbook, name it .xlsx or .xls. For UTF-16 with no BOM, set the encoding. "
                + options.format_hint("encoding", "utf-16-le"),
                id="file.not_text",
                path=path,
            )
        data, is_first = partial_line + text.encode(), False
        # A carriage return at the very end may be the first half of CR LF.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        partial_line = data[end:]
        if end:
            yield data[:end]
        if len(partial_line) > limits.MAX_ROW_BYTES:
            raise limits.build_row_size_error(path)
    if partial_line := partial_line.removesuffix(_END_OF_FILE_MARK):
        yield partial_line

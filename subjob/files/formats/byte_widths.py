"""Positional lines whose writer padded the fields by bytes, where the layout counts characters."""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from subjob.schemas.text import match_regex

_MIN_UNPADDED_LINES = 3  # fewer lines may have the layout's width in bytes by chance
_MIN_FULL_SHARE = 0.9  # of the lines have exactly the layout's width in bytes, in a file padded by bytes


class LineAligner:
    """Detects padding by bytes from the lines seen so far. One instance serves one pass over a file."""

    def __init__(self, bounds: Sequence[int], number_columns: Sequence[int], encoding: str | None) -> None:
        self._bounds, self._number_columns = bounds, number_columns
        self._encoding = encoding if encoding and not encoding.lower().startswith("utf") else "utf-8"
        self._line_count = self._full_count = self._multibyte_full_count = 0
        self._has_byte_padding = self._has_character_padding = False

    def normalize_padding(self, lines: pa.Array, is_ascii: bool) -> tuple[pa.Array, pa.Array | None]:
        """Return the lines padded by characters, and a mask of those with uncertain field boundaries."""
        if self._has_character_padding:
            return lines, None
        width, sizes = self._bounds[-1], pc.binary_length(lines)
        if not is_ascii and self._encoding != "utf-8":
            encoded = (line.encode(self._encoding, "replace") for line in lines.to_pylist())
            sizes = pa.array(map(len, encoded), sizes.type)
        is_full = pc.equal(sizes, width)
        self._line_count += len(lines)
        self._full_count += is_full.true_count
        if is_ascii:
            return lines, None
        lengths = pc.utf8_length(lines)
        is_multibyte = pc.greater(sizes, lengths)
        if not self._has_byte_padding and pc.and_(is_multibyte, pc.equal(lengths, width)).true_count:
            self._has_character_padding = True
            return lines, None
        is_full = pc.and_(is_full, is_multibyte)
        self._multibyte_full_count += is_full.true_count
        is_uniform = self._full_count >= _MIN_FULL_SHARE * self._line_count
        # A writer that trims its lines leaves no trailing space, so such a line was padded to this size.
        is_padded = pc.and_(is_full, pc.ends_with(lines, " "))
        if is_uniform and (is_padded.true_count or self._multibyte_full_count >= _MIN_UNPADDED_LINES):
            self._has_byte_padding = True
        if not self._has_byte_padding:
            is_shifted = pc.and_(is_multibyte, self._find_shifted_numbers(lines))
            return lines, pc.or_(is_shifted, is_full if is_uniform else is_padded)
        multibyte_lines = lines.filter(is_multibyte).to_pylist()
        padded = [_pad_by_characters(line, self._bounds, self._encoding) for line in multibyte_lines]
        aligned = pc.replace_with_mask(lines, is_multibyte, pa.array(padded, pa.string()))
        return pc.coalesce(aligned, lines), aligned.is_null()

    def _find_shifted_numbers(self, lines: pa.Array) -> pa.Array:
        """Return a mask of the lines in which a number starts before its field and ends early."""
        is_shifted = pa.repeat(False, len(lines))
        for index in filter(None, self._number_columns):
            start, end = self._bounds[index : index + 2]
            follows_multibyte = pc.invert(pc.string_is_ascii(pc.utf8_slice_codeunits(lines, 0, start)))
            straddles = match_regex(pc.utf8_slice_codeunits(lines, start - 1, end), r"[-\d.,][\d.,]+ .*")
            is_shifted = pc.or_(is_shifted, pc.and_(follows_multibyte, straddles))
        return is_shifted


def _pad_by_characters(line: str, bounds: Sequence[int], encoding: str) -> str | None:
    """Return None if the line is too long, or if a field boundary falls inside a character."""
    data = line.encode(encoding, "replace")
    if len(data) > bounds[-1]:
        return None
    try:
        return "".join(data[start:end].decode(encoding).ljust(end - start) for start, end in pairwise(bounds))
    except UnicodeDecodeError:
        return None

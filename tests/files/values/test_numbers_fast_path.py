import re

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob.files.values.numbers import parse_plain
from subjob.schemas import Column


@settings(max_examples=200)
@given(st.lists(st.none() | st.text("0129", min_size=1, max_size=20) | st.text("01x-+ .", min_size=1)))
def test_the_fast_path_for_integers_takes_only_plain_ones(texts):
    non_null_texts = [text for text in texts if text is not None]
    are_plain = all(
        re.fullmatch(r"-?(0|[1-9]\d*)", text) and abs(int(text)) < 2**63 for text in non_null_texts
    )

    values = parse_plain(pa.array(["5", *texts], pa.string())[1:], Column("n", "bigint"), True)

    expected = [text and int(text) for text in texts] if are_plain else None
    assert (None if values is None else values.to_pylist()) == expected

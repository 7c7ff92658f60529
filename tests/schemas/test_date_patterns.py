import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.compat.java.dates import date_fields
from subjob.errors import UsageError
from subjob.schemas.date_patterns import DatePattern, tokenize_java_pattern
from tests.support.errors import raises_error

TIMESTAMP = datetime(2026, 3, 4, 15, 6, 7, 89_000, UTC)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2026-03-04T15:06:07.089+00:00"),
        ("d MMM ''yy", "4 Mar '26"),
        ("h 'o''clock' a", "3 o'clock PM"),
        ("HH'h'mm", "15h06"),
    ],
)
def test_a_java_pattern_matches_what_it_formats(pattern, expected):
    assert DatePattern(pattern).format(TIMESTAMP) == expected
    assert re.fullmatch(DatePattern(pattern).regex, expected)


@pytest.mark.parametrize("pattern", ["%d %b '%y", "%Y-%m-%dT%H:%M:%S.%f%z", "%B %d, %Y %I:%M %p"])
def test_a_strftime_pattern_agrees_with_python(pattern):
    assert DatePattern(pattern).format(TIMESTAMP) == TIMESTAMP.strftime(pattern)
    assert re.fullmatch(DatePattern(pattern).regex, TIMESTAMP.strftime(pattern))


@pytest.mark.parametrize("pattern", ["dd/MM/'yy", "%d/%m/%Y %Q", "%d/%m/%Y %", "dd/MM/yyyy hh:mm", "dd/MM"])
def test_an_invalid_pattern_is_refused(pattern):
    with raises_error(UsageError, "date_pattern.invalid"):
        DatePattern(pattern)


@given(st.lists(st.sampled_from(["yy", "M", "EEE", "/", " ", "''", "'at'", "'o''c'"])).map("".join))
def test_tokens_agree_with_the_java_runtime(pattern):
    assert tuple(tokenize_java_pattern(pattern)) == date_fields(pattern)

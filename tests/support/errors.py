"""Assertions on an error's identifier and fields, which are stable, unlike its wording."""

from contextlib import contextmanager
from os import PathLike

import pytest

from subjob.errors import SubjobError


def assert_error(error, error_id, **fields):
    """Check an exception, or the `error` of a sandbox result. It may have further fields."""
    __tracebackhide__ = True
    assert isinstance(error, SubjobError), f"expected the error {error_id}, got {error!r}"
    expected = {name: str(value) if isinstance(value, PathLike) else value for name, value in fields.items()}
    actual = {name: error.fields.get(name) for name in fields}
    assert (error.id, actual) == (error_id, expected), f"got {error.id} {error.fields}: {error}"


@contextmanager
def raises_error(error_type, error_id, **fields):
    """Like `pytest.raises`: `with raises_error(InputError, "file.not_found", path=path) as raised:`."""
    __tracebackhide__ = True
    with pytest.raises(error_type) as raised:
        yield raised
    assert_error(raised.value, error_id, **fields)

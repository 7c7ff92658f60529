"""Adding to an error where the invalid setting is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from subjob.errors import ErrorFields, UsageError


@contextmanager
def locate_errors(location: str, **fields: Unpack[ErrorFields]) -> Iterator[None]:
    """Prefix the cause of a UsageError in the block with "In `location`:", and add `fields` to it."""
    try:
        yield
    except UsageError as error:
        error.fields.update(fields)
        raise UsageError(f"In {location}: {error.cause}", error.remedy, id=error.id, **error.fields) from None


def add_origin(error: UsageError, origin: str | None) -> UsageError:
    """Append to the remedy where the key was set, such as "the file dev.yaml"."""
    if origin:
        error.remedy = f"{error.remedy} Correct it in {origin}.".lstrip()
    return error

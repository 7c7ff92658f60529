from unittest.mock import Mock

import pytest

from subjob.rows import Row
from subjob.rows.services import _track_writes
from subjob.services.http import CallError


@pytest.mark.parametrize(
    ("result", "is_released"),
    [
        (CallError.from_status(400), True),
        (CallError("not SOAP", status=404), True),
        (CallError.from_status(408), False),
        (CallError.from_status(500), False),
        (CallError("HTTP 400"), False),
        ({"ok": True}, False),
    ],
)
def test_the_claim_is_released_only_if_the_status_shows_that_nothing_was_written(result, is_released):
    host = Mock()
    with _track_writes(host, "crm", is_idempotent=False) as send:
        send(None, (Row(), lambda client: result))
    assert host.release_api_write.called == is_released

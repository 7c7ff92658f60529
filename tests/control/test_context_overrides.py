"""What a job and its child jobs know of the keys in `context_params`."""

import pytest

from subjob import current_context, job
from subjob.testing import Sandbox
from tests.support.runs import read_artifacts, read_last_run


@job
def read_overrides():
    context = current_context()
    return context.overrides, context.started_at.utcoffset(), context.scheduled_at.utcoffset()


@job
def call_child(timezone: str):
    return read_overrides(context_params={"timezone": timezone})


def test_each_summary_names_the_overrides_and_masks_secrets(set_keys):
    set_keys({"var_type.code": "secret"})
    overrides = {"var.region": "north", "var.code": "hidden-4711", "api_token": "hidden-0815"}
    call_child("Asia/Tokyo", context_params=overrides)
    (parent,), (child,) = (
        read_artifacts(read_last_run(name).id) for name in ("call-child", "read-overrides")
    )
    for artifact in (parent, child):
        assert "| var.region | north |" in artifact.data
        assert "| var.code |" in artifact.data
        assert "hidden" not in artifact.data
    assert ("Asia/Tokyo" in parent.data, "Asia/Tokyo" in child.data) == (False, True)


@pytest.mark.parametrize(("timezone", "offset_hours"), [("Asia/Tokyo", 9), ("Pacific/Honolulu", -10)])
def test_a_child_job_has_the_clock_of_its_own_timezone(timezone, offset_hours):
    with Sandbox() as sandbox:
        sandbox.set_keys({"timezone": "UTC"})
        overrides, *offsets = sandbox.run(call_child, timezone).value
    assert overrides == {"timezone": timezone}
    assert [offset.total_seconds() / 3600 for offset in offsets] == [offset_hours] * 2

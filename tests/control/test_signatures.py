"""A step or a job may have annotations whose types are imported only for type checkers."""

from datetime import date
from typing import TYPE_CHECKING

from subjob import job, step
from subjob.cli.running.arguments import parse_arguments
from tests.support.resuming import fail_first_attempt

if TYPE_CHECKING:
    from collections.abc import Sequence
    from fractions import Fraction


@step(checkpoint=True)
def find_day(offsets: Sequence[int], scale: Fraction | None = None) -> date:
    return date(2027, 1, sum(offsets))


@step(checkpoint=True)
def list_offsets(count: int) -> list[Fraction]:
    return list(range(count))


@job
def child(offsets: Sequence[int]) -> Sequence[int]:
    return offsets


@job(retries=1)
def nightly(count: int, scale: Fraction | None = None) -> Sequence[date]:
    days = [find_day(child(list_offsets(count))), *find_day.map([[2]]).result()]
    fail_first_attempt()
    return days


def test_undefined_annotations_are_ignored_and_the_others_still_apply(sandbox):
    assert parse_arguments(nightly, ["count=3"], dry_run=False, start_at=None) == {"count": 3}
    result = sandbox.run(nightly, "3")
    assert (result.code, result.value) == (0, [date(2027, 1, 3), date(2027, 1, 2)]), result.message


def test_start_at_skips_a_step_with_an_undefined_annotation(sandbox):
    result = sandbox.run(job(lambda: [list_offsets(2), find_day([4])][1]), start_at="find-day")
    assert result.value == date(2027, 1, 4)

"""SQL that shows a TIMESTAMP in the context's time zone. Many servers have no time zone tables loaded."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from itertools import pairwise

from subjob.schemas.clock import find_transition

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEKS_IN_RANGE = 7_102  # MariaDB's TIMESTAMP ends in 2106, and MySQL's in 2038
_SECOND = timedelta(seconds=1)


def build_epoch_seconds(column: str, is_native: bool) -> str:
    """Return SQL for the seconds since 1970 of a TIMESTAMP, or of a DATETIME that holds UTC."""
    if is_native:  # for a column, it returns the stored number and uses no time zone
        return f"UNIX_TIMESTAMP({column})"
    return f"(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {column}) * 0.000001)"


def build_local_time(column: str, is_native: bool, zone: tzinfo) -> str:
    """Return SQL for the column as a DATETIME in `zone`. A zero date stays one."""
    local = convert_from_epoch(build_epoch_seconds(column, is_native), zone)
    return f"IF({column} + 0 = 0, {column}, {local})"


def convert_from_epoch(seconds: str, zone: tzinfo) -> str:
    """Return SQL for FROM_UNIXTIME(seconds) in `zone`."""
    offset = _build_offset(seconds, *_list_transitions(zone))
    return f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL ({seconds} + {offset}) SECOND"


def convert_to_epoch(local: str, zone: tzinfo) -> str:
    """Return SQL for UNIX_TIMESTAMP(local) in `zone`. A repeated hour means its first pass."""
    seconds, (transitions, offsets) = build_epoch_seconds(local, is_native=False), _list_transitions(zone)
    local_starts = [start + max(pair) for start, pair in zip(transitions, pairwise(offsets), strict=True)]
    return f"({seconds} - {_build_offset(seconds, local_starts, offsets)})"


def _build_offset(seconds: str, transitions: Sequence[int], offsets: Sequence[int]) -> str:
    if not transitions:
        return f"({offsets[0]})"
    index = f"1 + INTERVAL({seconds}, {', '.join(map(str, transitions))})"
    return f"CAST(ELT({index}, {', '.join(map(str, offsets))}) AS SIGNED)"


@cache
def _list_transitions(zone: tzinfo) -> tuple[list[int], list[int]]:
    """Return two lists of seconds: when the UTC offset changes, and its value in each period."""

    def get_offset(instant: datetime) -> int:
        return (instant.astimezone(zone).utcoffset() or timedelta()) // _SECOND

    weeks = (EPOCH + timedelta(weeks=week) for week in range(_WEEKS_IN_RANGE))
    transitions = [
        find_transition(start, end, zone)
        for start, end in pairwise(weeks)
        if get_offset(start) != get_offset(end)
    ]
    offsets = [get_offset(instant) for instant in (EPOCH, *transitions)]
    return [(instant - EPOCH) // _SECOND for instant in transitions], offsets

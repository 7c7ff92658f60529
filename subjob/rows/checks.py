"""Data quality checks. `Rows.check` runs them; each one stops the step, or with `warn=True` only warns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import chain, groupby, islice
from typing import Any

from subjob.errors import AbortError, Code, UsageError
from subjob.rows.operations.equality import normalize_getter, normalize_key
from subjob.rows.operations.lookups import KeyTypes, has_null
from subjob.rows.operations.sorting import build_sort_key, sort_rows
from subjob.rows.row import Columns, Row, build_column_getter, list_column_names
from subjob.rows.row_spool import build_rejected_row
from subjob.rows.step import get_current_step


@dataclass(frozen=True)
class Check:
    """`find` yields the rows that fail, or a sentence about the rows as a whole."""

    name: str
    find: Callable[[Iterable[Row], tzinfo], Iterable[Row | str]]
    warn: bool = False


def each_row(name: str, passes: Callable[[Row], object], *, warn: bool = False) -> Check:
    """A rule of your own, which every row must pass."""
    return Check(name, lambda rows, _: (row for row in rows if not passes(row)), warn)


def no_rows(name: str, *, warn: bool = False) -> Check:
    """For a query that selects the rows that are wrong."""
    return each_row(name, lambda row: False, warn=warn)


def not_null(*columns: str, warn: bool = False) -> Check:
    get_key = build_column_getter(columns)
    return each_row(f"{', '.join(columns)}: not null", lambda row: not has_null(get_key(row)), warn=warn)


def accepted_values(column: str, values: Collection[Any], *, warn: bool = False) -> Check:
    """A null passes, here and in the checks below. Use `not_null` for it."""
    keys = {None, *map(normalize_key, [values] if isinstance(values, str) else values)}
    return each_row(f"{column}: accepted values", lambda row: normalize_key(row[column]) in keys, warn=warn)


def in_range(column: str, lowest: Any = None, highest: Any = None, *, warn: bool = False) -> Check:
    """Both limits are included."""

    def is_in_range(row: Row) -> bool:
        if (value := row[column]) is None:
            return True
        try:
            return (
                value == value
                and (lowest is None or lowest <= value)
                and (highest is None or value <= highest)
            )
        except TypeError:
            raise UsageError(
                f"Column {column} has a {type(value).__name__}, which can't be compared with the range.",
                "Read a file with a schema, or give the limits in the column's type.",
                id="column.wrong_type",
                column=column,
            ) from None

    limits = (("from", lowest), ("up to", highest))
    range_text = " ".join(f"{word} {limit}" for word, limit in limits if limit is not None)
    return each_row(f"{column}: {range_text}", is_in_range, warn=warn)


def unique(*columns: str, warn: bool = False) -> Check:
    """All the rows that share a key fail."""
    get_key, order = build_column_getter(columns), build_sort_key(columns)

    def find(rows: Iterable[Row], _: tzinfo) -> Iterator[Row]:
        keyed_rows = (row for row in rows if not has_null(get_key(row)))
        for _key, group in groupby(sort_rows(keyed_rows, order), order):
            if len(first_two := list(islice(group, 2))) == 2:
                yield from chain(first_two, group)  # noqa: B031 (it goes on after those two)

    return Check(f"{', '.join(columns)}: unique", find, warn)


def parent_exists(
    columns: Columns, parents: Iterable[Row], parent_columns: Columns | None = None, *, warn: bool = False
) -> Check:
    """Each row's key must be among the parents' keys, which are held in memory."""
    names, parent_names = list_column_names(columns), list_column_names(parent_columns or columns)
    get_key = normalize_getter(build_column_getter(names))

    def find(rows: Iterable[Row], _: tzinfo) -> Iterator[Row]:
        keys = set(map(normalize_getter(build_column_getter(parent_names)), parents))
        types = KeyTypes.from_keys(parent_names, keys, "the parents")
        for row in rows:
            if (key := get_key(row)) not in keys and not has_null(key):
                types.check(key)
                yield row

    return Check(f"{', '.join(names)}: parent exists", find, warn)


def row_count(at_least: int = 1, at_most: int | None = None, *, warn: bool = False) -> Check:
    def find(rows: Iterable[Row], _: tzinfo) -> Iterator[str]:
        count = sum(1 for _ in rows)
        if count < at_least or (at_most is not None and count > at_most):
            yield f"there are {count:,} row(s)"

    limits = f"at least {at_least:,}" + ("" if at_most is None else f", at most {at_most:,}")
    return Check(f"rows: {limits}", find, warn)


def fresh(column: str, within: timedelta, *, warn: bool = False) -> Check:
    """The newest value is no older than this. A date counts until its end, in the context's time zone."""

    def find(rows: Iterable[Row], zone: tzinfo) -> Iterator[str]:
        latest = max((value for row in rows if (value := row[column]) is not None), default=None)
        if latest is None:
            yield "it has no value"
            return
        if not isinstance(latest, date):
            raise UsageError(
                f"Column {column} doesn't hold dates.",
                "Read a file with a schema.",
                id="column.wrong_type",
                column=column,
            )
        timestamp = latest if isinstance(latest, datetime) else datetime.combine(latest, time.max)
        if datetime.now(UTC) - timestamp.replace(tzinfo=timestamp.tzinfo or zone) > within:
            yield f"the newest is {latest}"

    return Check(f"{column}: newer than {within}", find, warn)


def run_checks(read: Callable[[], Iterable[Row]], source_name: str, checks: Sequence[Check]) -> None:
    """Run all the checks before any stops the step, so that one run shows every problem."""
    if not checks:
        raise UsageError(
            "check() requires at least one check.",
            'Pass one, as in check(checks.not_null("id")).',
            id="parameter.missing",
            parameter="checks",
        )
    step = get_current_step()
    failing_rows = step.host.create_reject_file(step.host.name, prefix="failed_checks")
    failures: list[tuple[Check, str]] = []
    try:
        for check in checks:
            previous_count, findings = failing_rows.count, []
            for failure in check.find(read(), step.host.zone):
                if isinstance(failure, str):
                    findings.append(failure)
                else:
                    rejected = build_rejected_row(vars(failure), failure.__row_number__, check.name, None)
                    failing_rows.add([(failure.__source_name__, rejected)])
            if count := failing_rows.count - previous_count:
                findings.append(f"{count:,} row(s) fail")
            result = ("warning" if check.warn else "failed") if findings else "passed"
            step.check_results.append(
                {"rows": source_name, "check": check.name, "result": result, "details": ", ".join(findings)}
            )
            failures += [(check, finding) for finding in findings]
    finally:
        failing_rows.write()
        if failing_rows.count and failing_rows.path:
            step.host.note_file(failing_rows.path, is_report=True)
    if failures:
        summary = "; ".join(f"{check.name} ({finding})" for check, finding in failures)
        cause = f"Checks on {source_name} failed: {summary}."
        path_hint = f"The rows are in {failing_rows.path}. " if failing_rows.count else ""
        if not all(check.warn for check, _ in failures):
            raise AbortError(
                cause,
                f"{path_hint}Fix the data, and run the job again.",
                id="check.failed",
                count=failing_rows.count,
            )
        step.host.warn(f"{cause} {path_hint}".rstrip(), Code.FALLBACK)

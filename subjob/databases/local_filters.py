"""Rewrites a user's SQL condition so that its naive timestamps and dates are in the context's time zone.

It is for the engines that store or read a column with a time zone in UTC. A PostgreSQL session has the
context's zone instead. Each predicate is converted, or is independent of the session's zone, or is refused.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from subjob.databases.base import Database
from subjob.databases.sql_scanner import WORD
from subjob.databases.table_names import find_table_references
from subjob.errors import UsageError
from subjob.schemas.clock import to_utc
from subjob.schemas.physical import PhysicalColumn, PhysicalType

_TIME = r"\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z| ?[-+]\d\d(?::?\d\d)?)?"
_LITERAL = rf"'(\d{{4}}-\d\d-\d\d(?:[ T]{_TIME})?)'"
_DURATION = r"INTERVAL\s+(\d{1,6})\s+(SECOND|MINUTE|HOUR|DAY|WEEK)\b"
_INTERVAL = rf"\s*([-+])\s*{_DURATION}"
_SUM = rf"(?:(?:DATE|TIMESTAMP(?:TZ)?)\s*)?{_LITERAL}(?:{_INTERVAL})*"
_CONSTANT = rf"(?:{_SUM}|DATE_SUB\s*\(\s*{_SUM}\s*,\s*{_DURATION}\s*\))"
_SEPARATOR = r"(?<![\w@$.])(?:BETWEEN|AND|OR|WHERE|HAVING|ON|WHEN|THEN)(?![\w$])"
_EXPLICIT_ZONE = r"\b(?:UTC_(?:TIMESTAMP|DATE|TIME)|CONVERT_TZ|SYS_EXTRACT_UTC|AT\s+TIME\s+ZONE)\b"
# The present, with which a column in UTC can be compared as it is
_INSTANT = (
    r"(?:NOW\s*\(\s*\)|CURRENT_TIMESTAMP|SYSTIMESTAMP|SYSDATETIMEOFFSET\s*\(\s*\))"
    r"(?:\s*[-+]\s*INTERVAL\s*(?:\d+|'[^']*')\s*\w*)*"
    r"|DATETIME\s*\(\s*'now'(?:\s*,\s*'[-+]?[\d.]+ \w+')*\s*\)"
)
_CONVERTED_YEARS = range(2, 9999)  # a date outside them stands for no limit, and its conversion may overflow


def localize_filter(db: Database, table: str, condition: str) -> str:
    """Return an equivalent of `condition` that gives the same rows in a session of any time zone."""
    rules = db.sql_rules
    if not condition or not rules.needs_local_filters():
        return condition
    localizer = _Localizer(db, table, rules.strip_comments(condition))
    return "".join(map(localizer.rewrite_predicate, localizer.split_predicates()))


class _Localizer:
    """Rewrites one condition, which has no comments."""

    def __init__(self, db: Database, table: str, condition: str) -> None:
        self._db, self._rules, self._table, self._condition = db, db.sql_rules, table, condition
        self._now = datetime.now(UTC).astimezone(db.zone).replace(tzinfo=None)
        self._name = rf"(?:{self._rules.get_quoted_name_pattern()}|{WORD})"
        self._column = rf"(?<![\w@$])(?:{self._name}\.)*+{self._name}(?!\s*[('])"
        self._fields: dict[str, list[PhysicalColumn]] = {}  # of all its tables, by lower-case name
        other_tables = find_table_references(f"SELECT 1 WHERE {condition}", self._rules).read
        for name in (table, *filter(db.has_table, other_tables)):
            for field in db.describe_table(name).fields:
                self._fields.setdefault(field.name.lower(), []).append(field)

    def split_predicates(self) -> Iterator[str]:
        """Yield the predicates, with unbalanced parentheses, and the keywords between them."""
        start, is_in_range = 0, False
        for token in self._rules.iter_matches(_SEPARATOR, self._condition):
            keyword = token[0].upper()
            if keyword == "BETWEEN" or (keyword == "AND" and is_in_range):
                is_in_range = keyword == "BETWEEN"
            else:
                yield from (self._condition[start : token.start()], token[0])
                start = token.end()
        yield self._condition[start:]

    def rewrite_predicate(self, predicate: str) -> str:
        rules, column = self._rules, self._column
        if self._has_match(_EXPLICIT_ZONE, predicate):
            return predicate
        predicate = rules.localize_clock(predicate, self._now)
        end = r"(?=\s*(?:$|\)|(?:GROUP|ORDER|LIMIT|UNION)\b))"
        # A whole comparison of a column, or of its date, with constants. It can use an index.
        comparison = (
            rf"(?P<start>(?:^|\(|\bNOT\b)\s*)(?:DATE\s*\(\s*(?P<date_of>{column})\s*\)|(?P<left>{column}))\s*"
            rf"(?:(?P<operator>[<>]=?|=)\s*(?P<right>{_CONSTANT})"
            rf"|BETWEEN\s+(?P<low>{_CONSTANT})\s+AND\s+(?P<high>{_CONSTANT})){end}"
        )
        instant = rf"(?:{_INSTANT})"
        independent = (
            rf"{column}\s+IS\s+(?:NOT\s+)?NULL\b|\b(?:AS|ORDER\s+BY)\s+{column}|\bUSING\s*\([^()']*\)"
            rf"|\bUNIX_TIMESTAMP\s*\(\s*{column}\s*\)"
            rf"|{column}\s*(?:[<>=!]+\s*{instant}|BETWEEN\s+{instant}\s+AND\s+{instant}){end}"
        )
        pair = (
            rf"(?:^|\(|\bNOT\b)\s*(?P<first>{column})\s*[<>=!]+\s*"
            rf"(?:(?P<second>{column}){end}|\(\s*SELECT\s+M(?:AX|IN)\s*\(\s*(?P<extreme>{column})\s*\)\s*FROM\b)"
        )

        def rewrite_column(token: re.Match[str]) -> str:
            return self._convert_column(token["column"], predicate) if token["column"] else token[0]

        def rewrite_token(token: re.Match[str]) -> str:
            if (reference := token["date_of"] or token["left"]) and (field := self._find_field(reference)):
                try:
                    return f"{token['start']} ({self._rewrite_comparison(token, reference, field)})"
                except ValueError, OverflowError:  # such as February 30
                    return rules.replace_matches(column_group, rewrite_column, token[0])
            if token["first"] and not (
                self._find_field(token["first"]) and self._find_field(token["second"] or token["extreme"])
            ):
                return rules.replace_matches(column_group, rewrite_column, token[0])
            return rewrite_column(token)

        column_group = f"(?P<column>{column})"
        pattern = f"{comparison}|{independent}|{pair}|{column_group}"
        sql = rules.replace_matches(pattern, rewrite_token, predicate)
        return rules.localize_epoch_calls(sql, self._find_field)

    def _has_match(self, pattern: str, sql: str) -> bool:
        return bool(re.search(pattern, self._rules.strip_comments_and_quotes(sql), re.IGNORECASE))

    def _find_field(self, reference: str) -> PhysicalColumn | None:
        """Return the field that `reference` names, if it has a time zone."""
        if not re.fullmatch(self._column, reference):
            return None
        fields = self._fields.get(re.findall(self._name, reference)[-1].strip('"`[]').lower(), [])
        if all(field.kind is not PhysicalType.TIMESTAMPTZ for field in fields):
            return None
        if any(field.kind is not PhysicalType.TIMESTAMPTZ for field in fields):
            raise UsageError(
                f"The condition uses {reference}, which has a time zone in only some of its tables.",
                "Move the subquery into a view that gives its column another name.",
                id="filter.ambiguous_time_zone",
                table=self._table,
                column=reference,
            )
        return fields[0]

    def _convert_column(self, reference: str, predicate: str) -> str:
        if not (field := self._find_field(reference)):
            return reference
        # A converted column loses its name, so the query around a derived table would read another column.
        has_derived_table = self._has_match(r"\b(?:FROM|JOIN|AS)[\s(]*\(\s*SELECT\b", self._condition)
        if has_derived_table or not (local_time := self._rules.build_local_time(reference, field)):
            raise UsageError(
                f"The condition for {self._table} can't be evaluated in the time zone {self._db.zone}: "
                f"{reference} has a time zone, and is used in: {predicate.strip()}",
                f"Compare {reference} or DATE({reference}) with a literal, as in {reference} >= "
                "'2026-02-01', or move the expression into a view.",
                id="filter.time_zone_unsupported",
                table=self._table,
                column=reference,
            )
        return local_time

    def _rewrite_comparison(self, token: re.Match[str], column: str, field: PhysicalColumn) -> str:
        if token["low"]:
            bounds = [(">=", token["low"]), ("<=", token["high"])]
        elif token["operator"] == "=":
            bounds = [(">=", token["right"]), ("<=", token["right"])]
        else:
            bounds = [(token["operator"], token["right"])]
        predicates = []
        for operator, constant in bounds:
            if int(re.findall(_LITERAL, constant)[0][:4]) not in _CONVERTED_YEARS:
                operand = f"DATE({column})" if token["date_of"] else column
                # MySQL 8 accepts a zero date as text in BETWEEN, but not beside a comparison operator.
                is_zero_date = field.native.startswith("timestamp") and re.fullmatch(r"'[0 :.-]+'", constant)
                predicates.append(f"{operand} {operator} {0 if is_zero_date else constant}")
                continue
            local = _evaluate_constant(constant)
            if token["date_of"]:
                operator, local = _convert_date_bound(operator, local)
            instant = to_utc(local, self._db.zone)
            predicates.append(self._rules.build_instant_comparison(column, field, operator, instant))
        return " AND ".join(predicates)


def _convert_date_bound(operator: str, local: datetime) -> tuple[str, datetime]:
    """Convert a bound on DATE(column) to one on the column."""
    midnight = local.replace(hour=0, minute=0, second=0, microsecond=0)
    is_same_day = operator in (">=", "<") and local == midnight
    return ">=" if operator[0] == ">" else "<", midnight if is_same_day else midnight + timedelta(days=1)


def _evaluate_constant(constant: str) -> datetime:
    value = datetime.fromisoformat(re.findall(_LITERAL, constant)[0])
    for sign, count, unit in re.findall(_INTERVAL, constant.replace(",", "-"), re.IGNORECASE):  # DATE_SUB
        value += timedelta(**{f"{unit.lower()}s": int(sign + count)})
    return value

"""Statements that job authors write or assemble: queries with filters, and SQL with parameters."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any, cast

import sqlalchemy as sa
from pydantic import TypeAdapter

from subjob.databases.base import Database
from subjob.databases.sql_rules import RowDicts
from subjob.errors import UsageError
from subjob.schemas import Column, Schema, Type
from subjob.schemas.clock import to_local, to_utc
from subjob.schemas.names import match_name
from subjob.schemas.physical import PhysicalType

Filter = tuple[str, str, Any]  # a column, an operator and a value

_OPERATORS = {
    "=": sa.sql.operators.eq,
    "!=": sa.sql.operators.ne,
    "<": sa.sql.operators.lt,
    "<=": sa.sql.operators.le,
    ">": sa.sql.operators.gt,
    ">=": sa.sql.operators.ge,
    "in": sa.sql.operators.in_op,
    "not in": sa.sql.operators.not_in_op,
    "like": sa.sql.operators.like_op,
}
_PYTHON_TYPES = {
    Type.INTEGER: int,
    Type.BIGINT: int,
    Type.DECIMAL: Decimal,
    Type.FLOAT: float,
    Type.BOOLEAN: bool,
    Type.DATE: date,
    Type.TIME: time,
    Type.TIMESTAMP: datetime,
    Type.TIMESTAMPTZ: datetime,
    Type.BINARY: bytes,
}


def select(
    db: Database,
    table: str,
    columns: Sequence[str] | None = None,
    where: Iterable[Filter] | Mapping[str, Any] = (),
    order_by: Sequence[str] = (),
    limit: int | None = None,
) -> sa.Select[Any]:
    """Build a SELECT whose names are all in the catalogue, and whose values are all parameters.

    Run it inside `db.use_utc` for the table's fields, because it gives instants in UTC.
    """
    table = db.find_table(table)
    description = db.describe_table(table)
    schema, rules = description.schema, db.sql_rules
    source = db.table(table, schema)

    def get_column(name: str) -> Column:
        return schema[match_name(name, schema.names) or name]

    def build_comparable(name: str) -> sa.ColumnElement[Any]:
        name = get_column(name).name
        return rules.build_comparable(source.c[name], description[name])

    if isinstance(where, Mapping):
        where = [(name, "=", value) for name, value in where.items()]
    fields = (description[get_column(name).name] for name in columns or schema.names)
    query = sa.select(*(rules.build_select_expression(field, source.c[field.name]) for field in fields))
    query = query.select_from(source)
    for name, operator, value in where:
        condition = _build_condition(
            build_comparable(name), get_column(name), operator.lower(), value, db.zone
        )
        query = query.where(condition)
    for name in order_by:
        is_descending = name.startswith("-") and name not in schema.names
        query = query.order_by(build_comparable(name[1:]).desc() if is_descending else build_comparable(name))
    return query.limit(limit)


def fetch_rows(db: Database, table: str, query: sa.Select[Any]) -> RowDicts:
    """Run a query from `select`. A column with a time zone is aware, or else in the context's zone."""
    fields = db.describe_table(db.find_table(table)).fields
    with db.use_utc(fields), db.translate_errors():
        rows = [dict(row) for row in db.execute(query).mappings()]
    for name in (field.name for field in fields if field.kind is PhysicalType.TIMESTAMPTZ):
        for row in rows:
            if isinstance(value := row.get(name), datetime) and not value.tzinfo:
                row[name] = to_local(value.replace(tzinfo=UTC), db.zone)
    return rows


def read_selected_schema(db: Database, table: str, columns: Sequence[str] | None = None) -> Schema:
    """Return the exact schema of these columns. It has a key only if they include the whole key."""
    description = db.describe_table(table)
    schema = description.schema.reduce(*(description[name].name for name in columns or description.names))
    # For a NUMERIC with no declared digits, or a column with no type, only its values tell them.
    kinds = (PhysicalType.DECIMAL, PhysicalType.OTHER) if db.has_dynamic_types else (PhysicalType.DECIMAL,)
    text_names = [column.name for column in schema if column.type is Type.TEXT]
    unsized_names = [name for name in text_names if description[name].kind in kinds]
    measured_schema = db.read_result_schema(select(db, table, unsized_names)) if unsized_names else schema
    has_key = set(description.key) <= set(schema.names)
    return Schema(
        replace(
            measured_schema[column.name] if column.name in unsized_names else column,
            key=column.key and has_key,
        )
        for column in schema
    )


def _build_condition(
    left: sa.ColumnElement[Any], column: Column, operator: str, value: Any, zone: tzinfo
) -> sa.ColumnElement[bool]:
    def build_parameter(value: Any) -> sa.BindParameter[Any]:
        # Text is left untyped, so that it also compares with an enum, a UUID and the like.
        is_untyped = column.type is Type.TEXT and not isinstance(left.type, sa.CHAR | sa.NCHAR)
        parameter_type = sa.types.NullType() if is_untyped else left.type
        return sa.literal(_convert_filter_value(column, value, zone), parameter_type)

    if operator not in _OPERATORS:
        raise UsageError(
            f"A filter on {column.name} has an unknown operator.",
            f"Use one of: {', '.join(_OPERATORS)}.",
            id="filter.unknown_operator",
            column=column.name,
        )
    if operator in ("in", "not in"):
        if not isinstance(value, list | tuple | set | frozenset | range):
            raise UsageError(
                f"The filter `{column.name} {operator}` takes a list of values.",
                id="filter.list_required",
                column=column.name,
            )
        right: Any = list(map(build_parameter, value))
    elif value is None and operator in ("=", "!="):
        right = None  # IS NULL, or IS NOT NULL
    else:
        right = build_parameter(value)
    return cast(sa.ColumnElement[bool], _OPERATORS[operator](left, right))


@cache
def _get_type_adapter(kind: Type) -> TypeAdapter[Any]:
    return TypeAdapter(_PYTHON_TYPES[kind])


def _convert_filter_value(column: Column, value: Any, zone: tzinfo) -> Any:
    """Context variables are text, and the engines would each compare text and numbers in their own way."""
    if value is None or column.type is Type.TEXT:
        return None if value is None else str(value)
    try:
        if isinstance(value, str) and value.isdecimal() and _PYTHON_TYPES[column.type] in (date, datetime):
            value = date.fromisoformat(value)  # pydantic would read 20270105 as a count of seconds
        value = _get_type_adapter(column.type).validate_python(value)
    except ValueError:
        raise UsageError(
            f"A filter on {column.name} has a value that is not a valid {column.type}.",
            id="filter.wrong_type",
            column=column.name,
        ) from None
    if column.type is Type.TIMESTAMPTZ:
        return to_utc(value, zone)
    return to_local(value, zone) if column.type is Type.TIMESTAMP else value


def bind_parameters(
    db: Database, sql: str, values: Mapping[str, Any]
) -> tuple[sa.TextClause, dict[str, Any]]:
    """Return the statement with a parameter for each `:name`, and the values. `IN :name` takes a list."""
    rules, bound_values, list_names = db.sql_rules, dict[str, Any](), set[str]()

    def escape_colons(token: re.Match[str]) -> str:
        """SQLAlchemy would also take a colon in a string or a quoted name for a parameter."""
        return token[0].replace(":", r"\:")

    def bind_parameter(token: re.Match[str]) -> str:
        if (name := token["name"]) is None:
            return escape_colons(token)
        if name not in values:
            raise UsageError(
                f"The parameter :{name} has no value.",
                "Add it to values.",
                id="sql.parameter_missing",
                parameter=name,
            )
        value = values[name]
        if token["operator"] and not isinstance(value, list | tuple):
            raise UsageError(
                f"The value for IN :{name} is not a list.",
                "Give a list, such as [1, 2].",
                id="sql.list_required",
                parameter=name,
            )
        if isinstance(value, Mapping):
            raise UsageError(
                f"The value for :{name} is an object.",
                "To store JSON, give it as text.",
                id="sql.parameter_is_object",
                parameter=name,
            )
        if token["operator"]:
            list_names.add(name)
            bound_values[name] = list(map(rules.adapt_parameter, value))
        else:
            bound_values[name] = rules.adapt_parameter(value)
        return f"{token['operator'] or ''} :{name} "

    pattern = r"::|(?P<operator>\bIN\s*)?:(?P<name>[^\W\d]\w*)|:"
    text = rules.replace_matches(pattern, bind_parameter, sql, escape_colons)
    parameters: list[sa.BindParameter[Any]] = []
    for name, value in bound_values.items():
        sample = next((item for item in value if item is not None), None) if name in list_names else value
        if (parameter_type := rules.get_parameter_type(sample)) or name in list_names:
            parameters.append(sa.bindparam(name, type_=parameter_type, expanding=name in list_names))
    return sa.text(text).bindparams(*parameters), bound_values


def inline_parameters(db: Database, query: str, values: Mapping[str, Any]) -> str:
    """Replace each `:name` with its quoted value, because `db.read` takes no parameters."""
    statement, bound_values = bind_parameters(db, db.render(query), values)
    return db.render(statement.bindparams(**bound_values))


def read_last_inserted_id(db: Database) -> int:
    if not (inserted_id := db.sql_rules.read_last_inserted_id()):
        raise UsageError(
            f"This run has inserted no row with an auto-increment id on {db.name}.",
            "Insert one first.",
            id="inserted_id.not_found",
            connection=db.name,
        )
    return int(inserted_id)

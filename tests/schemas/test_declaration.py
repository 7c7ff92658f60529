from subjob.errors import UsageError
from subjob.schemas import Column, Schema
from tests.support.errors import raises_error


def test_a_schema_in_one_line():
    schema = Schema.parse(
        'id integer key, "a, ""b""" text(4) NOT NULL, total decimal(12, 2), day date(dd/MM/yyyy), note,'
    )
    assert list(schema) == [
        Column("id", "integer", key=True),
        Column('a, "b"', length=4, nullable=False),
        Column("total", "decimal", precision=12, scale=2),
        Column("day", "date", pattern="dd/MM/yyyy"),
        Column("note"),
    ]
    for text, error_id in [
        ("total decimal", "schema.invalid_size"),
        ("id integer primary", "schema.syntax_error"),
        ("id int", "schema.unknown_type"),
        ("id integer(4)", "schema.invalid_size"),
    ]:
        with raises_error(UsageError, error_id):
            Schema.parse(text)

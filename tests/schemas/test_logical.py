import pytest

from subjob.errors import UsageError
from subjob.schemas import Column, Schema, Type
from tests.support.errors import raises_error
from tests.support.files import write_file

ORDERS = Schema(
    [
        Column("no", Type.INTEGER, key=True, nullable=False),
        Column("Số điện thoại", length=15),
        Column('a"b: 50%', Type.DECIMAL, precision=12, scale=2, decimal=","),
        Column("007", Type.DATE, pattern="%d/%m/%Y"),
    ]
)


def test_a_schema_is_reduced_and_enriched():
    changed = ORDERS.reduce("007", "no").enrich(Column("tier"))
    assert (changed.names, changed.key) == (["007", "no", "tier"], ["no"])
    with raises_error(UsageError, "column.not_found", column="tear") as raised:
        changed.reduce("tear")
    assert "tier?" in raised.value.remedy
    with raises_error(UsageError, "column.duplicate", column="no"):
        ORDERS.enrich(Column("no"))


def test_yaml_holds_the_whole_schema(tmp_path):
    assert Schema.from_yaml(write_file(tmp_path, ORDERS.to_yaml(), "a.yaml")) == ORDERS


def test_yaml_by_hand_keeps_names_that_look_like_other_things(tmp_path):
    path = write_file(
        tmp_path, "columns:\n- name: no\n  type: Integer\n- {name: 007}\n".encode("utf-16"), "a.yaml"
    )
    assert Schema.from_yaml(path) == Schema([Column("no", Type.INTEGER), Column("007")])


@pytest.mark.parametrize(
    ("content", "error_id", "fields"),
    [
        ("", "schema.no_columns", {}),
        ("columns: [", "yaml.invalid", {"line": 1}),
        ("version: 2\nfields: []", "schema.newer_format", {}),
        ("columns: [{type: text}]", "schema.unnamed_column", {}),
        ("columns: [{name: a, type: integr}]", "schema.unknown_type", {"column": "a"}),
        ("columns: [{name: a, lenght: 3}]", "schema.unknown_key", {"parameter": "lenght"}),
        ("columns: [{name: a, length: -3}]", "schema.invalid_value", {"parameter": "length"}),
        ("columns: [{name: a, key: maybe}]", "schema.invalid_value", {"parameter": "key"}),
        (
            "columns: [{name: a, type: decimal, scale: 39}]",
            "schema.invalid_size",
            {"column": "a"},
        ),
        ("columns: [{name: a, type: date, pattern: dd/mm/yyyy}]", "date_pattern.invalid", {}),
        ("columns: [{name: a, type: date, pattern: DD/MM/YYYY}]", "date_pattern.invalid", {}),
    ],
)
def test_an_invalid_schema_is_located(tmp_path, content, error_id, fields):
    path = write_file(tmp_path, content, "a.yaml")
    with raises_error(UsageError, error_id, path=path, **fields) as raised:
        Schema.from_yaml(path)
    assert "a.yaml" in raised.value.cause


@pytest.mark.parametrize(("setting", "expected"), [("type: integr", "integer?"), ("lenght: 3", "length?")])
def test_a_misspelling_gets_a_suggestion(tmp_path, setting, expected):
    with pytest.raises(UsageError) as raised:
        Schema.from_yaml(write_file(tmp_path, f"columns: [{{name: a, {setting}}}]", "a.yaml"))
    assert expected in raised.value.remedy


def test_only_a_decimal_column_has_its_precision_and_scale_checked():
    """A DB-API cursor's description has None for the precision and the scale of other types."""
    assert Column("name", Type.TEXT, precision=None, scale=None).type_name == "text"

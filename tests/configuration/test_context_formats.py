import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from subjob.configuration.context_files import format_properties, read_context_file
from subjob.errors import InputError, UsageError
from tests.support.errors import raises_error


def import_context_file(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding)
    return read_context_file(tmp_path / name)


def test_a_yaml_context_keeps_values_as_text(tmp_path):
    text = "db_password: 0123\nrules:\n  gold_from: 160\nalert_email: [a@x.vn, b@x.vn]\nvar.Country: no\n"
    imported = import_context_file(tmp_path, "prod.yaml", text, "utf-8-sig")
    assert imported.keys == {
        "db_password": "0123",
        "rules.gold_from": "160",
        "alert_email": "a@x.vn,b@x.vn",
        "var.country": "no",
    }


@pytest.mark.parametrize(
    ("name", "text", "hint"),
    [
        ("a.yaml", "rules:\n  gold_form: 160", "rules.gold_from"),
        ("a.yaml", "pos.filter: x", "var.pos.filter"),
        ("a.yaml", "alert_emial: a@x.vn", "alert_email"),
        ("a.properties", "rules.gold_form=160", "rules.gold_from"),
    ],
)
def test_a_mistyped_key_in_a_file_does_not_become_a_variable(name, text, hint, tmp_path):
    with raises_error(UsageError, "context.unknown_key") as raised:
        import_context_file(tmp_path, name, text)
    assert hint in raised.value.remedy


@given(st.text(st.characters(codec="utf-8")))
def test_keys_that_are_shown_can_be_read_back(tmp_path_factory, text):
    keys = {"var.a b": text, "output_dir": "C:\\new"}
    imported = import_context_file(tmp_path_factory.getbasetemp(), "a.properties", format_properties(keys))
    assume(not imported.encrypted)  # a value such as "Encrypted 0" is reported instead of imported
    assert imported.keys == keys


def test_a_talend_context(tmp_path):
    text = "#context\r\ndb_host=h\r\noutput_dir=C\\:/out/\r\ncity=H\\u00e0\r\n"
    text += "db_password=enc\\:system.encryption.key.v1\\:QUJD\r\n"
    imported = import_context_file(tmp_path, "Default.properties", text)
    assert imported.keys == {"db_host": "h", "output_dir": "C:/out/", "var.city": "Hà"}
    assert imported.encrypted == ["db_password"]


@pytest.mark.parametrize("shape", ['{"variables": %s}', '{"config": {"variables": %s}}'])
def test_a_hop_environment(shape, tmp_path):
    variables = """[{"name": "BASE", "value": "/data"}, {"name": "OUTPUT_DIR", "value": "${BASE}/out"},
        {"name": "PG_PASSWORD", "value": "Encrypted 2be98afc86aa7f2e4"}]"""
    imported = import_context_file(tmp_path, "prod.json", shape % variables)
    assert (imported.keys, imported.encrypted) == (
        {"var.base": "/data", "output_dir": "/data/out"},
        ["pg_password"],
    )


@pytest.mark.parametrize(
    ("name", "text", "error_id", "line"),
    [
        ("a.yaml", "a: 1\ndb_password: hunter22: x\n", "yaml.invalid", 2),
        ("a.yaml", "var:\n  a: &a [1]\n  b: [*a, *a]\n", "yaml.invalid", 3),
        ("a.yaml", "- a\n", "context_file.invalid_structure", None),
        ("a.json", '{"db_password": "hunter22"}', "context_file.invalid_structure", None),
        ("a.json", '{"db_password":\nhunter22}', "json.invalid", 2),
        ("a.properties", "db_password=hunter22\\uXY", "context_file.invalid_escape", None),
        ("a.txt", "", "file.unsupported_suffix", None),
    ],
)
def test_an_invalid_context_file(name, text, error_id, line, tmp_path):
    with raises_error(InputError, error_id, path=tmp_path / name, line=line) as caught:
        import_context_file(tmp_path, name, text)
    assert "hunter22" not in str(caught.value)

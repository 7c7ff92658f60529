"""Every YAML file gets the same checks."""

import pytest

from subjob.configuration.context_files import load_context_file
from subjob.deployments.project_file import read_entries
from subjob.errors import SubjobError
from subjob.schemas import Schema
from subjob.tables.tables_file import read_tables_file
from tests.support.errors import raises_error


@pytest.mark.parametrize(
    "read", [load_context_file, Schema.from_yaml, read_tables_file, lambda _: read_entries()]
)
@pytest.mark.parametrize(
    ("text", "error_id", "line"),
    [
        ("a: 1\nb: {c: 1, c: hunter22}\n", "yaml.duplicate_key", 2),
        ("a: 1\nb: hunter22: c\n", "yaml.invalid", 2),
        pytest.param("[" * 1_000, "yaml.invalid", None, id="deeply nested"),
    ],
)
def test_invalid_yaml_is_located_and_not_quoted(read, text, error_id, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (path := tmp_path / "prefect.yaml").write_text(text)
    with raises_error(SubjobError, error_id, line=line) as raised:
        read(path)
    assert "prefect.yaml" in raised.value.cause
    assert "hunter22" not in str(raised.value)

"""Errors' identifiers, which users' programs match on."""

import ast
import pickle
import re
from pathlib import Path

from subjob.errors import InputError

ROOT = Path(__file__).parents[1]


def iter_nodes():
    for path in (ROOT / "subjob").rglob("*.py", recurse_symlinks=True):
        # The converter and its runtime have no identifiers yet.
        if path.relative_to(ROOT).parts[1] not in ("convert", "compat"):
            yield from ((path, node) for node in ast.walk(ast.parse(path.read_text())))


def test_every_error_is_constructed_with_an_identifier():
    nodes = list(iter_nodes())
    bases = {
        node.name: ast.unparse(node.bases[0])
        for _, node in nodes
        # A class with its own constructor sets the identifier there.
        if isinstance(node, ast.ClassDef) and node.bases and "def __init__" not in ast.unparse(node)
    }

    def is_error_class(name):
        return name == "SubjobError" or (name in bases and is_error_class(bases[name]))

    calls = [
        (path, node)
        for path, node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and is_error_class(node.func.id)
    ]
    assert calls
    assert [
        f"{path}:{call.lineno}"
        for path, call in calls
        if "id" not in [keyword.arg for keyword in call.keywords]
    ] == []


def test_the_listed_identifiers_stay_and_new_ones_are_listed():
    listed_ids = (ROOT / "tests/error_ids.txt").read_text().split()
    nodes = [node for _, node in iter_nodes()]
    strings = {node.value for node in nodes if isinstance(node, ast.Constant)}
    keyword_ids = {
        node.value.value
        for node in nodes
        if isinstance(node, ast.keyword) and node.arg == "id" and isinstance(node.value, ast.Constant)
    }
    assert listed_ids == sorted(set(listed_ids))
    assert [name for name in listed_ids if not re.fullmatch(r"[a-z0-9_]+\.[a-z0-9_]+", name)] == []
    assert set(listed_ids) - strings == set()
    assert keyword_ids - set(listed_ids) == set()


def test_an_error_keeps_its_identifier_and_fields_in_another_process():
    error = InputError("Cause.", "Remedy.", id="file.not_found", path=Path("a.csv"), line=None)
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.id, copy.fields, str(copy)) == ("file.not_found", {"path": "a.csv"}, "Cause.\nRemedy.")

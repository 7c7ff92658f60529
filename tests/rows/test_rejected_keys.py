"""`compare` never reports the key of a rejected row as deleted."""

from pathlib import Path

import pytest

from subjob import job, rows, step
from subjob.flows.compare_files import compare_files

SCHEMA = "id integer, quantity integer"
OLD_ROWS = rows.from_values([{"id": number, "quantity": 1} for number in (1, 2, 3)])


def list_differences(new_rows):
    return [(difference.row.id, difference.kind) for difference in new_rows.compare(OLD_ROWS, "id")]


@pytest.mark.parametrize(
    ("line", "deleted_ids"),
    [("2,many", [3]), (" 02,many", [3]), ("two,1", []), ("2,1,1", []), ("2.0,many", [])],
)
def test_a_rejected_row_of_a_file(run, line, deleted_ids):
    """Key 3 is deleted, unless the rejected row has no readable key and may be that one."""
    Path("in.csv").write_text(f"id,quantity\n1,1\n{line}\n4,1\n")
    result = run(lambda: list_differences(rows.from_file("in.csv", SCHEMA)))
    assert result.value == [(1, "identical"), *((number, "deleted") for number in deleted_ids), (4, "new")]
    assert result.code == 1


def test_a_row_that_the_step_rejected(run):
    def validate_and_compare():
        accepted = rows.Buffer()
        for row in OLD_ROWS:
            rows.reject(row, "invalid") if row.id == 2 else accepted.write(row)
        return list_differences(accepted)

    assert run(validate_and_compare).value == [(1, "identical"), (3, "identical")]


@pytest.mark.parametrize(("line", "expected_kinds"), [("2,many\n", []), ("", ["deleted", "deleted"])])
def test_a_row_that_an_earlier_step_rejected(sandbox, line, expected_kinds):
    Path("in.csv").write_text(f"id,quantity\n1,1\n{line}")
    Path("other.csv").write_text("id,quantity\n1,1\n2,many\n")

    @step
    def read(path):
        return rows.from_file(path, SCHEMA).aggregate("id", quantity=rows.sum_of("quantity")).cache()

    @job
    def nightly():
        read("other.csv")
        return step(list_differences)(read("in.csv"))

    assert [kind for _, kind in sandbox.run(nightly).value] == ["identical", *expected_kinds]


def test_compare_files_counts_a_malformed_row_as_a_difference(sandbox):
    Path("old.csv").write_text("id,price\n1,N/A\n2,15\n3,7\n")
    Path("new.csv").write_text("id,price\n1,N/A\n2,15,0\n3,7\n")
    result = sandbox.run(compare_files, Path("old.csv"), Path("new.csv"), ["id"])
    assert result.code == 15 and "Rows: 1 rejected" in result.message

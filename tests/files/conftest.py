import csv

import pytest

from tests.support.files import write_workbook


@pytest.fixture(params=["csv", "xlsx"])
def write_table(request, tmp_path):
    """Write rows as a workbook, and as the CSV file that a spreadsheet would export."""

    def write_table(rows):
        if request.param == "xlsx":
            return write_workbook(tmp_path, {"S": rows})
        width = max(map(len, rows))
        with (path := tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([*row, *[None] * (width - len(row))] for row in rows)
        return path

    return write_table

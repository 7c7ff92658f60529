"""The report as a workbook, for Marketing."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from openpyxl import Workbook
from openpyxl.chart import BarChart, Reference
from openpyxl.chart.label import DataLabelList
from openpyxl.chart.marker import DataPoint
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from subjob.customer360.model import CUSTOMERS
from subjob.customer360.planning.plan import RunPlan
from subjob.customer360.reports import lists
from subjob.customer360.reports.summary import build_summary, get_tier_colour
from subjob.files import write_atomically
from subjob.files.formats.workbooks.workbook_output import (
    MAX_CELL_CHARACTERS,
    MAX_SHEET_ROWS,
    build_safe_cell,
)

# Each column's heading, width and number format.
_COLUMNS = {
    "customer_id": ("Customer id", 15, "@"),
    "full_name": ("Name", 28, "@"),
    "email": ("Email", 34, "@"),
    "phone": ("Phone", 18, "@"),
    "referral_code": ("Referral code", 18, "@"),
    "ltv": ("Spending", 18, "#,##0"),
    "tx_count": ("Purchases", 13, "#,##0"),
    "refund_rate": ("Refund rate", 15, "0.00%"),
    "loyalty_score": ("Score", 10, "0"),
    "tier": ("Tier", 11, "@"),
    "updated_at": ("Last changed", 21, "yyyy-mm-dd hh:mm"),
    "move": ("Move", 10, "@"),
    "old_tier": ("From", 11, "@"),
    "new_tier": ("To", 11, "@"),
    "source_row": ("Row in the file", 17, "0"),
    "reason": ("Reason", 18, "@"),
    "error_msg": ("What is wrong", 52, "@"),
    "warning": ("Warning", 22, "@"),
    "message": ("What happened", 70, "@"),
    "shared": ("Shared", 11, "@"),
    "value": ("Value", 34, "@"),
}
_PADDING = "_)_)_)_)"  # keeps a number under its heading, which makes room for the filter's button


def write_workbook(path: Path, plan: RunPlan, title: str, on_progress: Callable[[int], None]) -> None:
    customers = plan.customers.read().select([*CUSTOMERS.names, *plan.extra_columns])
    sheets = {
        tier: customers.filter(pc.field("tier") == tier).sort_by([("ltv", "descending")])
        for tier in plan.tiers
    }
    sheets["Movers"] = lists.list_movers(plan)
    sheets["Rejects to fix"] = lists.list_rejected(plan)
    sheets["Warnings"] = lists.list_warnings(plan)
    sheets["Shared contacts"] = lists.list_shared_contacts(plan)
    workbook = Workbook(write_only=True)
    with write_atomically(path) as temporary_path:
        try:
            _add_summary(workbook.create_sheet("Summary"), plan, title)
            for name, rows in sheets.items():
                for page, offset in enumerate(range(0, max(len(rows), 1), MAX_SHEET_ROWS - 1)):
                    sheet = workbook.create_sheet(f"{name} {page + 1}" if page else name)
                    sheet.sheet_properties.tabColor = get_tier_colour(name) if name in plan.tiers else None
                    _add_list(sheet, rows.slice(offset, MAX_SHEET_ROWS - 1), on_progress)
        finally:
            workbook.save(temporary_path)  # also removes openpyxl's temporary copy of the rows


def _add_summary(sheet: Any, plan: RunPlan, title: str) -> None:
    _set_layout(sheet, [28, 13, 20, 3])
    sheet.sheet_view.showGridLines = False
    sheet.append([_build_cell(sheet, title, font=Font("Calibri", 16, bold=True))])
    row, build_value = 1, partial(_build_cell, sheet, number_format="#,##0")
    for name, rows in build_summary(plan).items():
        alignments = [
            Alignment("left", indent=min(index, 1)) if isinstance(value, str) else Alignment("right")
            for index, value in enumerate(rows[0].values())
        ]
        sheet.append([])
        sheet.append([_build_cell(sheet, name, font=Font("Calibri", 12, bold=True))])
        _add_heading(sheet, rows[0], alignments)
        for values in rows:
            cells = zip(values.values(), alignments, strict=True)
            sheet.append([build_value(value, alignment=alignment) for value, alignment in cells])
        if name == "Tiers":
            sheet.add_chart(_build_tier_chart(sheet, plan.tiers, heading_row=row + 3), "E3")
        row += 3 + len(rows)


def _build_tier_chart(sheet: Any, tiers: list[str], heading_row: int) -> BarChart:
    last_row = heading_row + len(tiers)
    chart = BarChart()
    chart.title = "Customers by tier"
    chart.title.overlay = False  # type: ignore[union-attr]
    chart.legend = None
    chart.add_data(Reference(sheet, 2, heading_row, 2, last_row), titles_from_data=True)
    chart.set_categories(Reference(sheet, 1, heading_row + 1, 1, last_row))
    chart.x_axis.delete, chart.y_axis.delete = False, True
    chart.y_axis.majorGridlines = None
    chart.dataLabels = DataLabelList(
        showVal=True, showCatName=False, showSerName=False, showLegendKey=False, showPercent=False
    )
    for index, tier in enumerate(tiers):
        bar = DataPoint(idx=index)
        bar.graphicalProperties.solidFill = get_tier_colour(tier)
        chart.series[0].dPt.append(bar)
    return chart


def _add_list(sheet: Any, rows: pa.Table, on_progress: Callable[[int], None]) -> None:
    columns = (
        _COLUMNS.get(name, (name.replace("_", " ").capitalize(), 20, "@")) for name in rows.column_names
    )
    headings, widths, formats = zip(*columns, strict=True)
    _set_layout(sheet, list(widths))
    sheet.freeze_panes = "A2"
    sheet.print_title_rows = "1:1"
    sheet.auto_filter.ref = f"A1:{get_column_letter(rows.num_columns)}{len(rows) + 1}"
    alignments = [Alignment("left") if code == "@" else Alignment("right", indent=2) for code in formats]
    _add_heading(sheet, headings, alignments)
    padded_formats = [code if code == "@" else code + _PADDING for code in formats]
    for batch in rows.to_batches(10_000):
        for values in zip(*(column.to_pylist() for column in batch), strict=True):
            cells = zip(values, padded_formats, strict=True)
            sheet.append([_build_cell(sheet, value, number_format=code) for value, code in cells])
        on_progress(len(batch))


def _set_layout(sheet: Any, widths: list[int]) -> None:
    for number, width in enumerate(widths, 1):
        sheet.column_dimensions[get_column_letter(number)].width = width
    sheet.page_setup.orientation = "landscape"
    sheet.page_setup.fitToHeight = 0
    sheet.sheet_properties.pageSetUpPr.fitToPage = True


def _add_heading(sheet: Any, headings: Iterable[str], alignments: list[Alignment]) -> None:
    font, fill = Font("Calibri", 11, bold=True, color="FFFFFF"), PatternFill("solid", fgColor="1F3864")
    cells = zip(headings, alignments, strict=True)
    sheet.append([_build_cell(sheet, text, font=font, fill=fill, alignment=align) for text, align in cells])


def _build_cell(sheet: Any, value: Any, **style: Any) -> Any:
    # A reject can be of any length; its CSV has the full text. An escaped character takes up to seven.
    if isinstance(value, str) and len(value) > MAX_CELL_CHARACTERS // 7:
        value = value[: MAX_CELL_CHARACTERS // 7 - 1] + "…"
    cell = build_safe_cell(sheet, value)
    for name, setting in style.items():
        setattr(cell, name, setting)
    return cell

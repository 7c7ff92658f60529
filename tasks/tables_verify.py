"""The steps of verify-tables."""

from time import monotonic
from typing import Any

from subjob import count, step
from subjob.control import progress, report
from subjob.control.monitoring.lineage import record_tables_read
from subjob.databases import Database
from subjob.errors import DifferenceError
from subjob.sources.tables import TableSource
from subjob.tables.verify import MAX_FINDINGS, TableComparison, compare_table


@step(task_run_name="verify {table}")
def verify_table(source: TableSource, target: Database, table: str) -> tuple[TableComparison, float]:
    started = monotonic()
    record_tables_read(source.db.name, source.table.name)
    record_tables_read(target.name, table)
    with progress(table, 2 * (source.estimate_row_count() or 0)) as advance:
        comparison = compare_table(source, target, table, advance)
    count(input=comparison.source_row_count)
    return comparison, round(monotonic() - started, 2)


def report_comparisons(results: list[tuple[TableComparison, float]]) -> None:
    """Report every table, and fail if any differs."""
    report("Tables", [_build_summary_row(*result) for result in results])
    findings = [(comparison.table, finding) for comparison, _ in results for finding in comparison.findings]
    if findings:
        rows = [{"table": table, "difference": finding} for table, finding in findings]
        report(f"Differences (at most {MAX_FINDINGS} of each table)", rows)
        different_count = len(dict(findings))
        first = "; ".join(f"{table}: {finding}" for table, finding in findings[:3])
        raise DifferenceError(
            f"{different_count} of {len(results)} tables differ. {first}{'; …' if findings[3:] else '.'}",
            "To make them the same, run copy-tables for the same tables, columns and rows, "
            "with if_exists set to replace.",
            id="verify.tables_differ",
            table=findings[0][0],
            count=different_count,
        )


def _build_summary_row(comparison: TableComparison, seconds: float) -> dict[str, Any]:
    counts = {
        "only in the source": comparison.missing_count,
        "only in the target": comparison.extra_count,
        "changed": comparison.changed_count,
    }
    outcome = ", ".join(f"{row_count:,} {label}" for label, row_count in counts.items() if row_count)
    if comparison.columns:
        outcome += f" ({', '.join(comparison.columns)})"
    return {
        "table": comparison.table,
        "rows": comparison.source_row_count,
        "seconds": seconds,
        "outcome": outcome or ("different" if comparison.findings else "same"),
    }

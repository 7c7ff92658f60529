"""Tables and summaries in the terminal. Nothing printed is read as markup."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from subjob.configuration.display import format_cell, is_number
from subjob.configuration.masking import mask

if TYPE_CHECKING:
    from subjob.control.scopes import CallScope


def print_line(text: str = "", style: str | None = None) -> None:
    """Print it whatever the log level, and to --logfile too."""
    _create_console().print(mask(text), style=style, soft_wrap=True)
    _copy_to_log_file(mask(text))


def print_table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    print_line(f"\n{title}", "bold")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, value in rows[0].items():
        table.add_column(mask(name), justify="right" if is_number(value) else "left", overflow="fold")
    for row in rows:
        cells = [format_cell(row.get(name)) for name in rows[0]]
        table.add_row(*cells)
        _copy_to_log_file("  ".join(cells))
    _create_console().print(table)


def print_summary(root: CallScope) -> None:
    from subjob.control.monitoring.summary import format_outcome, list_sections
    from subjob.control.recovery.origin import read_origin

    for job in (scope for scope in root.walk() if scope.is_job):
        for section in list_sections(job):
            title = section.title if job is root else f"{job.name}: {section.title}"
            if isinstance(section.body, str):
                print_line(f"\n{title}", "bold")
                print_line(section.body)
            else:
                print_table(title, section.body)
    if root.run.files_written:
        print_line("\nFiles written", "bold")
        print_line("\n".join(map(str, dict.fromkeys(root.run.files_written))))
    print_line()
    for warning in root.collect_warnings():
        print_line(f"Warning (code {warning.code}) in {warning.where}: {warning.message}", "yellow")
    if root.failure:
        print_line(f"Error in {root.failure.where}: {root.failure.message}", "red")
        if root.failure.error_id:
            print_line(f"Error id: {root.failure.error_id}")
    print_line(f"{format_outcome(root)} in {root.elapsed_milliseconds / 1000:.1f} s.", "bold")
    if root.failure and root.run.recorder.has_skippable_calls and (origin := read_origin(root.run.flow_run)):
        print_line(f"To resume: {origin.resume_command}")


def _create_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _copy_to_log_file(text: str) -> None:
    for handler in logging.getLogger().handlers:
        if isinstance(handler, logging.FileHandler) and handler.name == "logfile" and handler.stream:
            print(text, file=handler.stream, flush=True)

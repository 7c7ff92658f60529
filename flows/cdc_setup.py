"""cdc-setup: create triggers and a change table for each selected table, and register a subscriber."""

from pathlib import Path

from subjob import job
from subjob.cdc.capture import DEFAULT_WAIT_SECONDS
from subjob.tasks.cdc import add_subscriber, show_setup


@job
def cdc_setup(
    source: str,
    subscriber: str,
    tables: list[str] | None = None,
    wait_seconds: float = DEFAULT_WAIT_SECONDS,
    dry_run: bool = False,
    tables_file: Path | None = None,
    context: str | None = None,
) -> None:
    """Start capturing the changes of tables for a subscriber.

    Args:
        source: The connection whose tables change.
        subscriber: A name for the target or the job that gets the changes. Each target needs its own.
        tables: Names and patterns to add, such as orders or sales.*. Default: all tables for a new
            subscriber, and its current tables for a known one.
        wait_seconds: How long to keep trying while open transactions use a table.
        dry_run: Print the SQL and the privileges that it needs, and change nothing.
        tables_file: A YAML file that lists the tables, each with its columns, its filter and its new name.
            The subscriber remembers it, and keeps only the tables that it lists.
        context: The context that holds the connection.
    """
    if dry_run:
        show_setup(source, subscriber, tables, tables_file)
    else:
        add_subscriber(source, subscriber, tables, tables_file, wait_seconds)

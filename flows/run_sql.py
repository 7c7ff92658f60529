"""run-sql: a statement or a script on one connection."""

from pathlib import Path
from typing import Any

from subjob import job
from subjob.tasks.parameters import build_conflict_error
from subjob.tasks.scripts import run_script


@job
def run_sql(
    target: str,
    statement: str | None = None,
    file: Path | None = None,
    encoding: str | None = None,
    transaction: bool = True,
    context: str | None = None,
    values: dict[str, Any] | None = None,
) -> None:
    """Run a SQL statement or script, in a transaction. A SELECT shows its first rows.

    Args:
        target: The connection's name.
        statement: One or more statements. Prefect stores this text, so one with a password needs a file.
        file: A script.
        encoding: Of a script that isn't UTF-8 and has no BOM.
        transaction: False for statements that refuse to run in one, such as VACUUM.
        context: The context to run in. Default: the default context.
        values: A JSON object with a value for each :name in the SQL. Prefect stores it, so never a secret.
    """
    script = statement or file
    if script is None or (statement and file):
        raise build_conflict_error("statement", "run-sql takes either a statement or a file.")
    run_script(target, script, encoding, transaction, values)

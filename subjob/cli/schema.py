"""`subjob schema`: the YAML for a file or a table."""

import sys
from pathlib import Path

from subjob.cli.options import ContextName, Overrides, open_context, use_file_stores
from subjob.cli.show import NO_FLAGS, FileFlags
from subjob.errors import InputError


def schema(
    source: str,
    /,
    *,
    context: ContextName = None,
    context_param: Overrides = None,
    flags: FileFlags = NO_FLAGS,
) -> None:
    """Print the schema of a file or a table as YAML, to save and edit.

    Args:
        source: A file, or a table as CONNECTION.TABLE.
    """
    from subjob.files.formats import is_file_name

    connection, dot, table = source.partition(".")
    if Path(source).exists() or is_file_name(source):
        with use_file_stores([source], context, context_param):
            source_schema = flags.read(Path(source)).schema
    elif not dot:
        raise InputError(
            f"There is no file {source}.",
            f"For a table, write CONNECTION.{source}.",
            id="file.not_found",
            path=source,
        )
    else:
        with open_context(context, context_param).connect(connection) as database:
            source_schema = database.read_schema(table)
    sys.stdout.buffer.write(source_schema.to_yaml().encode())
    sys.stdout.buffer.flush()

"""Batch jobs as Prefect flows: what a job's author imports."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subjob import rows
    from subjob.control import (
        abort,
        count,
        current_context,
        job,
        note_business_date,
        note_change,
        note_read,
        report,
        return_code,
        step,
        warn,
    )
    from subjob.errors import SubjobError
    from subjob.rows import checks
    from subjob.tasks.files import (
        archive_files,
        copy_files,
        delete_files,
        list_files,
        move_files,
        unzip_files,
        zip_files,
    )
    from subjob.tasks.guards import repeat_until, require, require_file, require_rows
    from subjob.tasks.mail import send_mail

__all__ = [
    "SubjobError",
    "abort",
    "archive_files",
    "checks",
    "copy_files",
    "count",
    "current_context",
    "delete_files",
    "job",
    "list_files",
    "move_files",
    "note_business_date",
    "note_change",
    "note_read",
    "repeat_until",
    "report",
    "require",
    "require_file",
    "require_rows",
    "return_code",
    "rows",
    "send_mail",
    "step",
    "unzip_files",
    "warn",
    "zip_files",
]

os.environ.setdefault("DO_NOT_TRACK", "1")  # Prefect's client reads this


def __getattr__(name: str) -> Any:
    # Prefect takes a second to import, which `subjob show` and the library shouldn't pay.
    if name in ("rows", "checks"):
        return import_module("subjob.rows.checks" if name == "checks" else "subjob.rows")
    if name in __all__:
        for module_name in ("errors", "control", "tasks.guards", "tasks.mail", "tasks.files"):
            if hasattr(module := import_module(f"subjob.{module_name}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'subjob' has no attribute {name!r}")

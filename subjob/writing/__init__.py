"""Writing any source into a table: `Writer(db).write([Load(source, "table", "upsert")])`."""

from subjob.writing.history import History
from subjob.writing.loads import IfExists, Load, Mode, Plan, WriteCounts
from subjob.writing.rejects import RejectFile
from subjob.writing.transaction import OutputTransaction
from subjob.writing.writer import Writer

__all__ = [
    "History",
    "IfExists",
    "Load",
    "Mode",
    "OutputTransaction",
    "Plan",
    "RejectFile",
    "WriteCounts",
    "Writer",
]

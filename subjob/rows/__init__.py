"""Typed rows for a job's own steps: read them, look them up, reject some, and write the others."""

from subjob.rows import checks
from subjob.rows.buffers import Buffer, concat
from subjob.rows.collection import Rows
from subjob.rows.dimensions import SurrogateKeys
from subjob.rows.inputs import from_file, from_query, from_source, from_table, from_values
from subjob.rows.operations.arithmetic import round_half_up
from subjob.rows.operations.grouping import (
    Aggregate,
    average_of,
    count_of,
    distinct_count_of,
    first_of,
    last_of,
    max_of,
    min_of,
    sum_of,
    text_of,
)
from subjob.rows.operations.lookups import Lookup
from subjob.rows.operations.matching import Difference
from subjob.rows.outputs import Output, TextOutput, to_file, to_table, to_text
from subjob.rows.row import Row, source_of
from subjob.rows.services import call_api, call_soap, from_api, from_ldap
from subjob.rows.step import reject
from subjob.writing import History

__all__ = [
    "Aggregate",
    "Buffer",
    "Difference",
    "History",
    "Lookup",
    "Output",
    "Row",
    "Rows",
    "SurrogateKeys",
    "TextOutput",
    "average_of",
    "call_api",
    "call_soap",
    "checks",
    "concat",
    "count_of",
    "distinct_count_of",
    "first_of",
    "from_api",
    "from_file",
    "from_ldap",
    "from_query",
    "from_source",
    "from_table",
    "from_values",
    "last_of",
    "max_of",
    "min_of",
    "reject",
    "round_half_up",
    "source_of",
    "sum_of",
    "text_of",
    "to_file",
    "to_table",
    "to_text",
]

"""Which texts a column treats as equal, found by asking the server about a few samples."""

import unicodedata
from collections.abc import Callable

import sqlalchemy as sa

from subjob.databases.session import Session
from subjob.schemas.physical import PhysicalColumn, PhysicalType


def _strip_accents(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", text) if not unicodedata.combining(char))


# If the column treats the sample as equal to "e", the function removes that difference.
_NORMALIZERS: dict[str, Callable[[str], str]] = {
    "E": str.lower,
    "é": _strip_accents,
    "e ": lambda text: text.rstrip(" "),
}


def compute_collation_keys(db: Session, table: str, column: PhysicalColumn, values: list[str]) -> list[str]:
    for sample, normalize in _NORMALIZERS.items() if column.kind is PhysicalType.TEXT else ():
        is_padding = column.fixed and sample == "e "  # Oracle's UNION would turn the CHAR into a VARCHAR2
        if is_padding or _are_equal(db, table, column, "e", sample):
            values = list(map(normalize, values))
    return values


def _are_equal(db: Session, table: str, column: PhysicalColumn, *texts: str) -> bool:
    # The empty part of the UNION gives the result the column's collation.
    empty = f"SELECT {db.quote(column.name)} AS id FROM {db.quote_table(table)} WHERE 1 = 0"
    samples = (db.render(sa.select(sa.literal_column(db.build_text_literal(column, text)))) for text in texts)
    rows = " UNION ALL ".join([empty, *samples])
    return db.execute(f"SELECT COUNT(DISTINCT id) FROM ({rows}) samples").scalar() == 1

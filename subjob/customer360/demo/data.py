"""Synthetic members and sales with realistic defects. The same arguments generate the same data."""

from datetime import date
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.model import MEMBER_FIELDS
from subjob.schemas.logical import Column, Schema, Type

SALES_PER_MEMBER = 5
TRANSACTIONS = Schema(
    [
        Column("invoice_id", length=20, key=True, nullable=False),
        Column("customer_id", length=10, nullable=False),
        Column("amount", Type.DECIMAL, precision=15, scale=2, nullable=False),
        Column("purchase_date", Type.DATE, nullable=False),
    ]
)

_FAMILY_NAMES = ["Nguyễn", "Trần", "Lê", "Phạm", "Hoàng", "Võ", "Đặng", "Bùi", "nguyen", "tran"]
_MIDDLE_NAMES = ["Văn", "Thị", "Minh", "Thu", "Đức", "Ngọc", "van", "thi"]
_FIRST_NAMES = ["An", "Bích", "Cường", "Dũng", "Hà", "Hương", "Khánh", "Linh", "Phúc", "Quỳnh", "Tuấn", "Yến"]
_MAILBOXES = ["an", "bich", "cuong", "dung", "ha", "huong", "khanh", "linh", "phuc", "quynh", "tuan", "yen"]
_DOMAINS = ["example.com", "example.net", "example.org", "mail.example.com"]

Numbers = npt.NDArray[Any]


def generate_members(first: int, count: int) -> pa.Table:
    """Generate members numbered from `first`. About one row in seven is badly formatted or invalid."""
    random = np.random.default_rng([1, first])
    numbers = np.arange(first, first + count)

    def sample_mask(percent: float) -> Numbers:
        return random.random(count) < percent / 100

    def sample_choices(choices: list[str]) -> pa.Array:
        return pa.array(choices).take(random.integers(len(choices), size=count))

    name_indices = random.integers(len(_FIRST_NAMES), size=count)
    separator, first_name = pc.if_else(sample_mask(3), "  ", " "), pa.array(_FIRST_NAMES).take(name_indices)
    name = _join(sample_choices(_FAMILY_NAMES), separator, sample_choices(_MIDDLE_NAMES), " ", first_name)
    domain = pc.if_else(sample_mask(2), "badmail", sample_choices(_DOMAINS))
    mailbox = _join(pa.array(_MAILBOXES).take(name_indices), _format_digits(numbers, 1))
    email = _join(mailbox, "@", domain, pc.if_else(sample_mask(1), " ", ""))
    digits = _format_digits((numbers - sample_mask(0.5)) * 7_919 % 10**7, 7)  # some repeat the previous row's
    network = pa.array(["91", "98", "90", "38"]).take(numbers // 1_000 % 4)
    prefix = pc.if_else(sample_mask(25), "+84", "0")
    phone = _join(prefix, network, pc.if_else(sample_mask(5), " ", ""), digits)
    phone = pc.if_else(sample_mask(1), _join("0168", digits), phone)
    phone = pc.if_else(sample_mask(0.5), digits, phone)
    ids = pc.if_else(sample_mask(0.1), "", _format_ids(numbers - sample_mask(0.1)))
    ids = pc.if_else(sample_mask(1), _join(pc.utf8_lower(ids), " "), ids)
    return pa.table([ids, name, email, phone, _join("REF-", _format_digits(numbers, 7))], MEMBER_FIELDS)


def generate_sales(first: int, count: int, member_count: int) -> pa.Table:
    """Generate invoices numbered from `first`. 5% of members never buy, and a few buyers are not members."""
    random = np.random.default_rng([2, first])
    buyers = random.integers(member_count + member_count // 200, size=count)
    ids = _format_ids(buyers + (buyers % 20 == 19))
    thousands = random.lognormal(6.9, 0.9, count).astype(np.int64) + 1
    amounts = np.where(random.random(count) < 0.02, -thousands, thousands) * 1_000
    days = (date(2024, 1, 1) - date(1970, 1, 1)).days + random.integers(365, size=count, dtype=np.int32)
    columns = [
        _join("INV-", _format_digits(np.arange(first, first + count), 9)),
        pc.if_else(random.random(count) < 0.001, pc.utf8_lower(ids), ids),
        pa.array(amounts).cast(pa.decimal128(21, 2)),
        pa.array(days, pa.date32()),
    ]
    return pa.table(columns, TRANSACTIONS.names).cast(TRANSACTIONS.arrow)


def _format_ids(numbers: Numbers) -> pa.Array:
    return _join("C", _format_digits(numbers + 1_000, 4))


def _format_digits(numbers: Numbers, width: int) -> pa.Array:
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def _join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")

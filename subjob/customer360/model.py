"""The columns, outcomes and inputs that all parts of Customer 360 share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Literal

import pyarrow as pa
from pydantic import BaseModel

from subjob.customer360.custom_functions import ScoreFunction
from subjob.customer360.rules import Rules, RunRules
from subjob.customer360.settings import DEFAULT_PHONE_REGION
from subjob.schemas.logical import Column, Schema, Type

OnInvalidEmail = Literal["reject", "keep"]
OnApiError = Literal["last_known", "assume_zero"]
OnMissingMember = Literal["keep", "delete"]

# The tombstones identify forgotten customers by digests.
# `bucket` is shared by one id in 65,536: only the ids in a listed bucket need a digest to be computed.
# `had_id` is false for someone who was known only by their email or phone.
TOMBSTONES = pa.schema([("digest", pa.string()), ("bucket", pa.int32()), ("had_id", pa.bool_())])


class RowOutcome(StrEnum):
    """What happens to a member row, or to a buyer who has none."""

    PUBLISHED = "published"
    NO_PURCHASE = "no_purchase"
    FORGOTTEN = "forgotten"
    MALFORMED_ROW = "malformed_row"
    MISSING_ID = "missing_id"
    DUPLICATE_ID = "duplicate_id"
    NOT_A_MEMBER = "not_a_member"
    INVALID_EMAIL = "invalid_email"
    TOO_LONG = "too_long"
    API_UNAVAILABLE = "api_unavailable"


_NOT_REJECTED = (RowOutcome.PUBLISHED, RowOutcome.NO_PURCHASE, RowOutcome.FORGOTTEN)
REJECT_OUTCOMES = [outcome for outcome in RowOutcome if outcome not in _NOT_REJECTED]

TOO_LONG_REMEDY = "Shorten the value, or widen that column of the customers' table with ALTER TABLE."

NOT_IN_SOURCES = "gone"  # the reason for a stored row whose id is in neither source


class RateSource(StrEnum):
    API = "api"  # the API's answer of today
    NO_ORDERS = "no_orders"  # the API doesn't know the customer, and never did
    LAST_KNOWN = "last_known"  # today's lookup failed
    ASSUMED = "assumed"  # today's lookup failed, and on_api_error=assume_zero


class Loss(StrEnum):
    DEMOTED = "demoted"  # the detail is the tier before
    DELETED = "deleted"  # the detail is why the run didn't produce the row
    NOT_REFRESHED = "not_refreshed"  # the same
    EMPTIED = "emptied"  # the detail is the column


CUSTOMERS = Schema(
    [
        Column("customer_id", length=10, key=True, nullable=False),
        Column("full_name", length=200),
        Column("email", length=200),
        Column("phone", length=20),
        Column("ltv", Type.DECIMAL, precision=15, scale=2),
        Column("tx_count", Type.INTEGER),
        Column("refund_rate", Type.DECIMAL, precision=5, scale=4),
        Column("loyalty_score", Type.INTEGER),
        Column("tier", length=10),
        Column("updated_at", Type.TIMESTAMP),
    ]
)

CONTACT_COLUMNS = ["full_name", "email", "phone"]


def add_extra_columns(schema: Schema, names: Iterable[str]) -> Schema:
    """Return `schema` with the columns of members.keep appended."""
    return schema.enrich(*(Column(name) for name in names if name not in schema.names))


def get_extra_field(name: str) -> str:
    """Return the internal name of a column of members.keep, which can't collide with another field."""
    return f"kept_{name}"


# The last answer that the API gave for each customer.
RATES = Schema(
    [
        Column("customer_id"),
        Column("refund_rate"),  # every digit, as sent; null where the API doesn't know the customer
        Column("ever_had_orders", Type.BOOLEAN),
        Column("fetched_at", Type.TIMESTAMP),
    ]
)

# The losses of recent runs that were not reversed. The feed guard accumulates them.
LOSSES = Schema(
    [
        Column("customer_id"),
        Column("loss"),  # a `Loss`
        Column("detail"),
        Column("lost_at", Type.TIMESTAMP),
    ]
)

# Every cell is text, of any length: the rules check the values, and the reader does not.
MEMBERS_FILE = Schema(map(Column, ["customer_id", "full_name", "email", "phone", "referral_code"]))
MEMBER_FIELDS = MEMBERS_FILE.names

# The file's raw rows, with their number and the reader's error, if any. The columns of members.keep follow.
MEMBERS = pa.schema(
    [
        *((name, pa.string()) for name in MEMBER_FIELDS),
        ("source_row", pa.int32()),
        ("read_error", pa.string()),
        ("all_cells", pa.string()),  # of a malformed row, whose values may be in the wrong columns
    ]
)
# To save memory, the outcomes keep the raw values of these only where cleaning changed them.
RARELY_CLEANED_COLUMNS = ["customer_id", "email"]

# A buyer's other ids, where they differ from the main one in more than letter case.
ALIASES = pa.schema([("variant", pa.string()), ("customer_id", pa.string())])


@dataclass
class Sales:
    buyers: pa.Table  # customer_id, ltv, tx_count; the id is null for sales that name nobody
    aliases: pa.Table = field(default_factory=ALIASES.empty_table)
    ignores_case: bool = False  # whether the POS treats c001 and C001 as one id


@dataclass
class WarehouseState:
    """The warehouse before the run."""

    customers: pa.Table = field(default_factory=CUSTOMERS.arrow.empty_table)
    rates: pa.Table = field(default_factory=RATES.arrow.empty_table)
    # The customers that the last run did not refresh.
    unrefreshed: pa.Table = field(default_factory=CUSTOMERS.reduce("customer_id").arrow.empty_table)
    # Those whose refund rate the last run assumed.
    assumed: pa.Table = field(default_factory=CUSTOMERS.reduce("customer_id").arrow.empty_table)
    losses: pa.Table = field(default_factory=LOSSES.arrow.empty_table)


class RunState(BaseModel):
    """What a run stores for the next one, in the same JSON object as its rules."""

    kept_columns: list[str] = []
    accepted_phone_region: str | None = None  # the run published although most phones were invalid in it


@dataclass(frozen=True)
class Policy:
    """Everything that decides a run's result, apart from its data."""

    now: datetime  # the clock in the context's time zone, without the zone
    rules: RunRules = field(default_factory=RunRules)
    is_promotion: bool = False
    last_run_id: str | None = None  # of the last run that published
    last_run_at: datetime | None = None
    last_rules: Rules | None = None
    was_promotion: bool = False  # whether that run was on a promotion day
    last_state: RunState = field(default_factory=RunState)
    phone_region: str = DEFAULT_PHONE_REGION
    force: bool = False
    refresh_rates: bool = False
    on_invalid_email: OnInvalidEmail = "reject"
    on_api_error: OnApiError = "last_known"
    on_missing_member: OnMissingMember = "keep"
    columns: Schema = CUSTOMERS  # with the lengths that the table has or can be widened to
    forgotten: pa.Table = field(default_factory=TOMBSTONES.empty_table)
    score_function: ScoreFunction | None = None

    @property
    def rules_changed(self) -> bool:
        return self.last_rules is not None and self.last_rules.model_dump() != self.rules.model_dump()

    @property
    def extra_columns(self) -> list[str]:
        """The names of the columns that members.keep adds to the table."""
        return self.columns.names[len(CUSTOMERS) :]

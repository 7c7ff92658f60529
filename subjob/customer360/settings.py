"""Customer 360's settings. A job reads them with `settings.section(Customer360Settings)`."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from subjob.configuration.sections import Boolean, CommaSeparated, SettingsSection
from subjob.configuration.services import Token, WebUrl
from subjob.customer360.rules import Rules
from subjob.paths import as_path

# The columns of the table, and those that the plan and the reports have besides those of members.keep.
_RESERVED_COLUMNS = (
    *("customer_id", "full_name", "email", "phone", "ltv", "tx_count", "refund_rate", "loyalty_score"),
    *("tier", "updated_at", "source_row", "reason", "error_msg", "move", "old_tier", "new_tier"),
    *("is_new", "is_changed"),
)


API_PATH, API_BULK_PATH = "orders/{id}/stats", "orders/bulk-stats"
DEFAULT_PHONE_REGION = "VN"


def _validate_api_path(path: str) -> str:
    if "{id}" not in path:
        raise ValueError("it must have {id} where the customer's id goes, as in customers/{id}/returns")
    return path


def _parse_date_range(text: str) -> tuple[date, date]:
    first, separator, last = text.partition("..")
    try:
        days = date.fromisoformat(first.strip()), date.fromisoformat((last if separator else first).strip())
    except ValueError:
        raise ValueError("it takes dates and ranges such as 2027-01-01,2027-02-05..2027-02-10") from None
    if days[0] > days[1]:
        raise ValueError(f"the range {text} ends before it starts")
    return days


def _validate_date_range(text: str) -> str:
    _parse_date_range(text)
    return text


def _validate_phone_region(text: str) -> str:
    import phonenumbers  # every command imports this module, and few set the key

    if (region := text.strip().upper()) not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError(f"{text!r} is not a two-letter ISO 3166 country code, such as FR, GB or US")
    return region


def _to_column_name(header: str) -> str:
    return re.sub(r"\W+", "_", header.lower()).strip("_")


def _validate_extra_header(header: str) -> str:
    if not _to_column_name(header) or _to_column_name(header) in _RESERVED_COLUMNS:
        raise ValueError(f"{header} can't be kept, because the table or the reports use that name already")
    return header


MemberField = Literal["customer_id", "full_name", "email", "phone", "referral_code"]
PosField = Literal["invoice_id", "customer_id", "amount", "purchase_date"]
ApiField = Literal["customer_id", "total_orders", "refund_rate"]
DateRange = Annotated[str, AfterValidator(_validate_date_range)]


class MembersFile(SettingsSection):
    """How the members file is laid out."""

    model_config = ConfigDict(title="Members File")

    sheet: str | None = Field(None, description="The sheet to read. Default: the one with the headers.")
    encoding: str | None = Field(None, description="The encoding of a CSV file that isn't UTF-8.")
    column: dict[MemberField, str] = Field({}, description='Other headers, such as {"customer_id": "Mã KH"}.')
    quote: str | None = Field(None, description="The quote character of a CSV file, or none.")
    escape: str | None = Field(None, description="The escape character of a CSV file, if it has one.")
    keep: Annotated[list[Annotated[str, AfterValidator(_validate_extra_header)]], CommaSeparated] = Field(
        [], description="More columns to carry into the table and the reports, such as city."
    )

    @property
    def extra_headers(self) -> dict[str, str]:
        """The header of each column of `keep`, by the column's name in the table."""
        return {_to_column_name(header): header.strip('"') for header in self.keep}


class PosTable(SettingsSection):
    """Where the POS keeps its sales."""

    model_config = ConfigDict(title="POS Table")

    table: str = Field("transactions", description="The table of sales.")
    column: dict[PosField, str] = Field({}, description='Other columns, such as {"amount": "total"}.')
    where: str | None = Field(None, description="An SQL condition for the sales that count.")


class OrdersFile(SettingsSection):
    """Which rows of the daily orders file are loaded."""

    model_config = ConfigDict(title="Orders File")

    where: str | None = Field(None, description="An SQL condition on the file's columns. Default: pos.where.")


class WarehouseTable(SettingsSection):
    """Where the customers are published."""

    model_config = ConfigDict(title="Warehouse Table")

    table: str = Field("customer_360", description="The table of customers.")


class ApiSettings(SettingsSection):
    """The Logistics API, which gives the refund rates."""

    api_base_url: WebUrl | None = Field(None, description="The address that the paths follow.")
    api_token: Token = Field(None, description="Sent as a Bearer token.")
    api_path: Annotated[str, AfterValidator(_validate_api_path)] | None = Field(
        None, description=f"The path of one customer's record. Default: {API_PATH}."
    )
    api_bulk_path: str | None = Field(
        None, description=f"Where a list of ids is posted. Default: {API_BULK_PATH}; none if api_path is set."
    )
    api_field: dict[ApiField, str] = Field({}, description='Other fields, such as {"refund_rate": "a.rate"}.')
    api_concurrency: int = Field(32, ge=1, le=1_000, description="Requests in flight at once.")
    api_batch_size: int = Field(1_000, ge=1, le=100_000, description="Customers in one bulk request.")


_AnyPath = Annotated[Path, AfterValidator(as_path)]  # it may be remote


class PhoneSettings(SettingsSection):
    """How phone numbers are parsed. `explain` and `forget` need only this part of `ShopSettings`."""

    phone_region: Annotated[str, AfterValidator(_validate_phone_region)] = Field(
        DEFAULT_PHONE_REGION,
        description="The country of phone numbers that have no country code, such as FR.",
    )


class ShopSettings(PhoneSettings):
    """The shop's files, tables and promotion days."""

    input_file_path: _AnyPath | None = Field(None, description="The members file, CSV or Excel.")
    orders_dir: _AnyPath | None = Field(None, description="Where orders_YYYYMMDD.csv arrives.")
    is_promotion_day: Boolean = Field(
        False, description="Every run is a promotion until this is switched off."
    )
    promotion_days: Annotated[list[DateRange], CommaSeparated] = Field(
        [], description="Dates and ranges, such as 2027-02-05..2027-02-10."
    )
    members: MembersFile = MembersFile()
    pos: PosTable = PosTable()
    orders: OrdersFile = OrdersFile()
    warehouse: WarehouseTable = WarehouseTable()


class Customer360Settings(ShopSettings, ApiSettings):
    """All the keys of Customer 360 and the daily chain."""

    rules: Rules = Rules()

    def is_promotion(self, day: date) -> bool:
        ranges = map(_parse_date_range, self.promotion_days)
        return self.is_promotion_day or any(first <= day <= last for first, last in ranges)

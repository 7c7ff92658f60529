"""Finding a person by an id, an email or a phone, with all the warehouse's data about them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import to_array
from subjob.customer360.identity.cleaning import trim_text
from subjob.customer360.identity.ids import find_indices, fold_ids
from subjob.customer360.identity.malformed import match_tombstones_in_cells
from subjob.customer360.identity.phones import clean_phones
from subjob.customer360.identity.tombstones import build_tombstones
from subjob.customer360.model import CUSTOMERS, RATES, RowOutcome
from subjob.customer360.orders import ORDERS, ORDERS_TABLE
from subjob.customer360.warehouse.tables import (
    ALIAS,
    HISTORY,
    LAST_RUN,
    OUTCOMES,
    REASONS,
    UNREFRESHED,
    CustomerTables,
    check_format,
    read_customer_schema,
    read_table,
)
from subjob.databases import Database
from subjob.errors import UsageError

Row = dict[str, Any]
MAX_PEOPLE = 20  # more than this share a placeholder, such as the shop's own email
_CONTACTS = CUSTOMERS.reduce("customer_id", "email", "phone")
# The id cell of a malformed row may hold anything. It counts only if it is a buyer's.
_HAS_NO_ID = pc.field("customer_id").is_null() | (
    (pc.field("outcome") == RowOutcome.MALFORMED_ROW.value) & pc.field("ltv").is_null()
)


@dataclass(frozen=True)
class Person:
    id: str | None  # None for rows of the members file that have none
    id_variants: list[str]  # of the id, in all the tables
    ignores_case: bool  # nobody else has this id in another letter case
    customer: Row | None
    outcomes: list[Row]
    rate: Row | None
    history: list[Row]
    contacts: tuple[str, ...] = ()  # their emails and phones that no other id has
    has_id: bool = True  # one that doesn't come from a malformed row alone
    source_rows: tuple[int, ...] = ()  # their rows of the file, also those with no usable id
    reasons: str | None = None  # the custom score function's result, as JSON

    @property
    def tombstones(self) -> pa.Table:
        ids = build_tombstones(self.id_variants, any_case=self.ignores_case)
        return pa.concat_tables([ids, build_tombstones(self.contacts, any_case=True, had_id=self.has_id)])

    def is_case_variant(self, identifier: str) -> bool:
        ids = {variant.strip() for variant in self.id_variants}
        return identifier.strip() not in ids and _fold_text(identifier) in map(_fold_text, ids)


def has_managed_orders(db: Database) -> bool:
    """A warehouse may have a table of that name which daily-load didn't create."""
    return db.has_table(ORDERS_TABLE) and set(ORDERS.names) <= set(db.read_schema(ORDERS_TABLE).names)


def read_last_run(db: Database, tables: CustomerTables) -> Row | None:
    check_format(db, tables.last_run)
    return _get_first(read_table(db, tables.last_run, LAST_RUN))


def find_people(db: Database, tables: CustomerTables, identifier: str, phone_region: str) -> list[Person]:
    """Return everyone whom `identifier` matches. A match on the id takes precedence over a contact."""
    check_format(db, tables.last_run)
    index = _PersonIndex(db, tables, phone_region)
    if candidates := index.list_equivalent_ids(identifier):
        people = {person.id_variants[0]: person for person in map(index.read_person, candidates)}.values()
        return [person for person in people if identifier.strip() in person.id_variants] or list(people)
    contacts = {_fold_text(identifier), clean_phones(pa.array([identifier]), phone_region)[0].as_py()}
    matches = index.contact_rows.filter(_has_contact(index.contact_rows, contacts))
    ids = sorted(set(matches["customer_id"].drop_null().to_pylist()))
    if len(matches) and not ids:
        rows = index.outcomes.filter(_has_contact(index.outcomes, contacts)).to_pylist()
        return [index.add_contacts(Person(None, [], True, None, rows, None, []))]
    if len(ids) > MAX_PEOPLE:
        cause = f"{identifier} matches {', '.join(ids[:MAX_PEOPLE])} and {len(ids) - MAX_PEOPLE:,} more."
        raise UsageError(cause, "Give one customer's id.", id="customer.ambiguous", count=len(ids))
    return list({person.id: person for person in map(index.read_person, ids)}.values())


class _PersonIndex:
    def __init__(self, db: Database, tables: CustomerTables, phone_region: str) -> None:
        self._db, self._tables, self._phone_region = db, tables, phone_region
        outcomes = read_table(db, tables.outcomes, OUTCOMES)
        self._aliases = outcomes.filter(pc.field("outcome") == ALIAS)
        self._reasons = outcomes.filter(pc.field("outcome") == REASONS)
        self.outcomes = outcomes.filter(~pc.field("outcome").isin([ALIAS, REASONS]))
        self._customers = read_table(db, tables.customers, _CONTACTS)
        self.contact_rows = pa.concat_tables([self._customers, self.outcomes.select(_CONTACTS.names)])
        columns = [self.contact_rows["customer_id"], self._aliases["message"]]
        for name in [tables.history, tables.rates, *([ORDERS_TABLE] if has_managed_orders(db) else [])]:
            columns.append(read_table(db, name, CUSTOMERS.reduce("customer_id"))["customer_id"])
        self._ids = pc.unique(pa.concat_arrays(list(map(to_array, columns))))
        self._keys = self._build_match_keys(self._ids)

    def list_equivalent_ids(self, text: str) -> list[str]:
        [key] = self._build_match_keys(pa.array([text]))
        return sorted(self._ids.filter(pc.equal(self._keys, key)).to_pylist())

    def _build_match_keys(self, ids: pa.Array) -> pa.Array:
        """Return keys that are equal for ids that differ only in case, or that the POS treats as one."""
        alias_indices = find_indices(folded := fold_ids(ids), fold_ids(self._aliases["message"]))
        return pc.coalesce(fold_ids(self._aliases["customer_id"]).take(alias_indices), folded)

    def read_person(self, customer_id: str) -> Person:
        db, tables, ids = self._db, self._tables, self.list_equivalent_ids(customer_id)
        id_by_alias = {row["message"]: row["customer_id"] for row in self._aliases.to_pylist()}
        read_customer = partial(read_table, db, tables.customers, read_customer_schema(db, tables))
        customers = [row for id_ in ids for row in read_customer(customer_id=id_).to_pylist()]
        rows = self.outcomes.filter(pc.field("customer_id").isin(ids)).to_pylist()
        # Ids that differ in case are different people only if the last run treated them as such.
        stale = {row["customer_id"] for row in rows if row["outcome"] == UNREFRESHED}
        current = {row["customer_id"] for row in customers} - stale
        current |= {row["customer_id"] for row in rows if row["outcome"] != UNREFRESHED}
        if ignores_case := len(current) <= 1:
            customer_id = min(current or stale or ids)
        else:
            customer_id = id_by_alias.get(customer_id, customer_id)
            ids = [id_ for id_ in ids if id_by_alias.get(id_, id_).strip() == customer_id.strip()]
        customer = next((row for row in customers if row["customer_id"] == customer_id), None)
        rows = [row for row in rows if row["customer_id"] in ids]
        rate = _get_first(read_table(db, tables.rates, RATES, customer_id=customer_id))
        history = read_table(db, tables.history, HISTORY, customer_id=customer_id).sort_by("changed_at")
        reasons = _get_first(self._reasons.filter(pc.field("customer_id") == customer_id))
        person = Person(customer_id, ids, ignores_case, customer, rows, rate, history.to_pylist())
        return self.add_contacts(replace(person, reasons=reasons["message"] if reasons else None))

    def add_contacts(self, person: Person) -> Person:
        """An email or a phone identifies someone only if nobody else has it."""
        person_rows = [*person.outcomes, *filter(None, [person.customer])]
        # Without placeholders such as "none", which many people share.
        contacts = {row["email"] for row in person_rows if "@" in (row["email"] or "")}
        contacts |= {row["phone"] for row in person_rows if row["phone"]}
        outcome_contacts = self.outcomes.filter(~_HAS_NO_ID).select(_CONTACTS.names)
        with_id = pa.concat_tables([self._customers, outcome_contacts])
        is_person = pc.is_in(with_id["customer_id"], pa.array(person.id_variants, pa.string()))
        others = with_id.filter(pc.invert(is_person))
        contacts = {text for text in contacts if not _has_contact(others, {_fold_text(text)}).true_count}
        person = replace(person, contacts=tuple(sorted(contacts)), has_id=len(others) < len(with_id))
        without_id = self.outcomes.filter(_HAS_NO_ID)
        cells = without_id.select(_CONTACTS.names)
        is_match = match_tombstones_in_cells(cells, person.tombstones, self._phone_region)
        rows = {row["source_row"] for row in [*without_id.filter(is_match).to_pylist(), *person.outcomes]}
        return replace(person, source_rows=tuple(sorted(rows - {None})))


def _has_contact(rows: pa.Table, contacts: set[str]) -> pa.Array:
    values = pa.array(contacts, pa.string()).drop_null()
    emails, phones = fold_ids(rows["email"]), trim_text(rows["phone"])
    return pc.or_(pc.is_in(emails, values), pc.is_in(phones, values))


def _fold_text(text: str) -> str:
    return str(fold_ids(pa.array([text]))[0].as_py() or "")


def _get_first(rows: pa.Table) -> Row | None:
    return next(iter(rows.to_pylist()), None)

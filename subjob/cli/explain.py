from typing import TYPE_CHECKING

from subjob.cli.options import ContextName, Overrides, open_context
from subjob.errors import InputError

if TYPE_CHECKING:
    from subjob.customer360.warehouse.people import Person
    from subjob.customer360.warehouse.tables import CustomerTables
    from subjob.databases import Database


def explain(who: str, /, *, context: ContextName = None, context_param: Overrides = None) -> None:
    """Say why a customer has their tier, or why they are missing.

    Args:
        who: An id, an email or a phone number.
    """
    run_context = open_context(context, context_param)

    from subjob.customer360.reports import explanation
    from subjob.customer360.warehouse.people import read_last_run
    from subjob.tasks.customer360.sources import get_phone_region, resolve_tables

    with run_context.connect("warehouse") as db:
        tables = resolve_tables(db, run_context)
        with db.snapshot(filter(db.has_table, tables.names)):
            if not (run := read_last_run(db, tables)):
                raise InputError(
                    f"No run has published {tables.customers} yet.",
                    "Run customer-360 first.",
                    id="customers.not_published",
                    table=tables.customers,
                )
            people = resolve_people(db, tables, who, get_phone_region(run_context))
    if people:
        print("\n\n".join(explanation.explain_person(person, run) for person in people))


def resolve_people(db: Database, tables: CustomerTables, identifier: str, phone_region: str) -> list[Person]:
    """Return the people whom `identifier` matches. The list is empty only if they have been forgotten."""
    from subjob.customer360.warehouse.forgotten import is_forgotten
    from subjob.customer360.warehouse.people import find_people

    people = find_people(db, tables, identifier, phone_region)
    # Once ab1 is forgotten, "ab1" must not resolve to AB1, who is someone else.
    if not all(person.is_case_variant(identifier) for person in people):
        return people
    if not is_forgotten(db, identifier, phone_region):
        if people:
            return people
        raise InputError(
            f"No customer has the id, email or phone {identifier}.",
            "It was in neither the members file nor the POS's purchases at the last run. Check its spelling.",
            id="customer.not_found",
        )
    print(f"{identifier} has been forgotten: their data is erased, and every run leaves them out.")
    return []

import sys
from contextlib import closing

from subjob.cli.explain import resolve_people
from subjob.cli.options import ContextName, Flag, Overrides, open_context
from subjob.errors import AbortError, UsageError


def forget(
    who: str, /, *, yes: Flag = False, context: ContextName = None, context_param: Overrides = None
) -> None:
    """Erase a customer, and keep them out from now on.

    Args:
        who: An id, an email or a phone number.
        yes: Don't ask first.
    """
    run_context = open_context(context, context_param)

    from subjob.customer360.orders import ORDERS_TABLE
    from subjob.customer360.reports.file_search import find_files_containing
    from subjob.customer360.warehouse import forgotten
    from subjob.customer360.warehouse.people import has_managed_orders
    from subjob.tasks.customer360.sources import get_phone_region, lock_warehouse

    names, now = [who.strip()], run_context.started_at.replace(tzinfo=None, microsecond=0)
    with closing(run_context.writers):
        db, tables = lock_warehouse(run_context, ORDERS_TABLE)
        people = resolve_people(db, tables, who, get_phone_region(run_context))
        if len(people) > 1:
            ids = ", ".join(str(person.id) for person in people)
            cause = f"{who} matches several customers: {ids}."
            raise UsageError(cause, "Forget each by their id.", id="customer.ambiguous", count=len(people))
        for person in people:
            name = person.customer and person.customer["full_name"]
            label = f"{person.id or who}{f' ({name})' if name else ''}"
            if not yes:
                _confirm_erasure(label)
            row_counts = forgotten.forget_person(db, tables, person, now)
            print(f"{label} is forgotten. Rows erased or blanked:")
            print("\n".join(f"  {row_count:>5}  {table}" for table, row_count in row_counts.items()))
            if db.has_table(ORDERS_TABLE) and not has_managed_orders(db):
                print(f"The table {ORDERS_TABLE} was left alone: it doesn't have daily-load's columns.")
            names = [name.strip() for name in (*person.id_variants, *person.contacts)] or names
    if files := find_files_containing(run_context.settings.output_dir, names):
        print("These earlier files still name them, or can't be searched. Delete them, and any copies:")
        print("\n".join(f"  {path}" for path in files))
    else:
        print(f"No file in {run_context.settings.output_dir} names them.")


def _confirm_erasure(label: str) -> None:
    if not sys.stdin.isatty():
        raise UsageError(
            f"Forgetting {label} can't be undone, so nothing was erased.",
            "Add --yes to confirm.",
            id="confirmation.required",
        )
    if input(f"Forget {label}? It can't be undone. [y/N] ").strip().lower() not in ("y", "yes"):
        raise AbortError("Nothing was erased.", id="confirmation.declined")

"""Foreign keys: the order in which tables are written, and the keys that new tables get."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from subjob.databases import Database
from subjob.errors import SubjobError, TransientError
from subjob.schemas.physical import ForeignKey
from subjob.writing.loads import Plan


def group_linked_plans(plans: Sequence[Plan]) -> list[list[Plan]]:
    """Return the smallest groups of tables that can commit separately, each with its parents first."""
    linked = {plan.name: frozenset([plan.name]) for plan in plans}
    for key in _list_foreign_keys(plans):
        if key.table in linked and key.parent in linked:
            both = linked[key.table] | linked[key.parent]
            linked |= dict.fromkeys(both, both)
    groups: dict[frozenset[str], list[Plan]] = {}
    for plan in plans:
        groups.setdefault(linked[plan.name], []).append(plan)
    return list(map(sort_by_dependency, groups.values()))


def sort_by_dependency(plans: Sequence[Plan]) -> list[Plan]:
    """Parents first. Tables that only lose rows come last, with children first."""
    rank = {name: number for number, name in enumerate(_sort_tables(plans) or ())}
    for name in rank.keys() - {plan.name for plan in plans if plan.mode != "delete"}:
        rank[name] = 2 * len(rank) - rank[name]
    return sorted(plans, key=lambda plan: rank.get(plan.name, 0))


def list_keys_to_suspend(db: Database, plans: Sequence[Plan]) -> list[ForeignKey]:
    """Return the keys to check only at the end, because they would refuse a statement or cascade."""
    written = {plan.name for plan in plans}
    shrinking_tables = {plan.name for plan in plans if plan.mode == "replace"}
    has_cycle = _sort_tables(plans) is None
    if is_unenforced := not db.copy_operations.enforces_foreign_keys:
        shrinking_tables |= {plan.name for plan in plans if plan.mode == "delete"}
    return [
        key
        for key in _list_foreign_keys(plans)
        if key.parent in shrinking_tables
        or (key.table in written and (is_unenforced or (has_cycle and key.parent in written)))
    ]


def _list_foreign_keys(plans: Sequence[Plan]) -> list[ForeignKey]:
    return list(dict.fromkeys(key for plan in plans for key in plan.related_keys))


def _sort_tables(plans: Sequence[Plan]) -> list[str] | None:
    """Return the tables with parents first, or None if the foreign keys form a cycle."""
    parents: dict[str, list[str]] = {plan.name: [] for plan in plans}
    for key in _list_foreign_keys(plans):
        if key.table in parents and key.parent in parents:
            parents[key.table].append(key.parent)
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError:
        return None


def finish_tables(db: Database, plans: Sequence[Plan]) -> list[str]:
    """Add the foreign keys of copied tables, and continue their numbering. Returns what could not be done."""
    failures: list[str] = []
    keys = [key for plan in plans if plan.is_new for key in plan.table.foreign_keys]
    present = (
        db.copy_operations.list_foreign_keys() if keys and db.copy_operations.enforces_foreign_keys else []
    )
    existing_keys = {(key.table, key.columns, key.parent) for key in present}
    for key in keys:
        if (key.table, key.columns, key.parent) not in existing_keys:
            with _collect_failure(failures, f"{key.table}: foreign key {key.name}"):
                db.copy_operations.add_foreign_key(key)
    for plan in plans:
        if (
            plan.stored_table
            and plan.stored_table.serial
            and plan.stored_table.serial.name in plan.columns.values()
        ):
            with _collect_failure(failures, f"{plan.name}: the next number"):
                db.copy_operations.advance_serial(plan.table, plan.source.table.next_serial or 1)
    return failures


@contextmanager
def _collect_failure(failures: list[str], action: str) -> Iterator[None]:
    try:
        yield
    except TransientError:
        raise
    except SubjobError as error:
        failures.append(f"{action} ({error.cause.rstrip('.')})")

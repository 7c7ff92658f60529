"""Adds and removes a subscriber."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from subjob.cdc import capture, registry
from subjob.cdc.capture import DEFAULT_WAIT_SECONDS
from subjob.cdc.change_ids import ChangeIdSet
from subjob.cdc.feed import select_delivered_columns
from subjob.cdc.registry import REGISTRY, Subscription
from subjob.databases import Database
from subjob.errors import LockedError, SubjobError, UsageError
from subjob.schemas.physical import PhysicalTable
from subjob.tables.selection import check_filter, select_rules, select_tables
from subjob.tables.tables_file import TableRule, TablesFile

PUBLICATION_REMEDY = "Make the publication list its tables by name (CREATE PUBLICATION … FOR TABLE …)"


@dataclass(frozen=True)
class SetupPlan:
    delivered: list[PhysicalTable]
    watched: list[PhysicalTable]  # their changes cascade into the delivered tables
    added: list[Subscription]
    removed: list[Subscription]
    registry_statements: list[str]
    install_statements: list[str]

    @property
    def tables(self) -> list[PhysicalTable]:
        return [*self.delivered, *self.watched]


def plan_setup(
    db: Database,
    subscriber: str,
    patterns: Sequence[str] | None,
    unless_named: Sequence[str] = (),
    tables_file: TablesFile | None = None,
) -> SetupPlan:
    """Check every table before anything is changed.

    Patterns add tables to those that the subscriber has. A tables file replaces them.
    """
    if not (0 < len(subscriber) <= registry.MAX_NAME_LENGTH and subscriber.isprintable()):
        raise UsageError(
            f"subscriber must have 1 to {registry.MAX_NAME_LENGTH} printable characters.",
            id="parameter.invalid",
            parameter="subscriber",
        )
    if patterns and tables_file:
        raise UsageError(
            "tables can't be used with tables_file, which lists all of a subscriber's tables.",
            "Leave tables empty.",
            id="parameter.conflict",
            parameter="tables",
        )
    registered = registry.read_all_subscriptions(db)
    current = {item.table: item for item in registered if item.subscriber == subscriber}
    rules = {name: item.rule for name, item in current.items() if item.is_delivered and db.has_table(name)}
    if tables_file:
        rules = select_rules(db, tables_file, None, unless_named)
    elif patterns or not current:
        added = [name for name in select_tables(db, patterns, unless_named) if name not in rules]
        if added and any(rule != TableRule() for rule in rules.values()):
            raise UsageError(  # they would get neither a glob's exclusions nor the target schema
                f"The subscriber {subscriber} was set up with a tables file, and doesn't have {added[0]}.",
                "Add the table to that file, and run cdc-setup with tables_file.",
                id="subscriber.needs_tables_file",
                table=added[0],
            )
        rules |= dict.fromkeys(added, TableRule())
    db.triggers.check_server(list(rules))
    delivered = list(map(db.describe_table, rules))
    watched = list(map(db.describe_table, _find_cascading_parents(db, list(rules))))
    if keyless := [table.name for table in (*delivered, *watched) if not table.key]:
        raise UsageError(
            f"A change is recorded by its row's primary key, and these have none: {', '.join(keyless)}.",
            "Give each one a primary key, or omit them from tables.",
            id="cdc.primary_key_missing",
            table=keyless[0],
            count=len(keyless),
        )
    for table in delivered:
        select_delivered_columns(table, rules[table.name])
        check_filter(db, table.name, rules[table.name].where)
    needed = {table.name for table in (*delivered, *watched)}
    removed = [subscription for name, subscription in current.items() if tables_file and name not in needed]
    setup = SetupPlan(delivered, watched, [], removed, registry.build_create_statements(db), [])
    for table in setup.tables:
        setup.install_statements.extend(chain(*capture.build_install_statements(db, table)))
        is_delivered, rule = table.name in rules, rules.get(table.name, TableRule())
        if (old := current.get(table.name)) is None:
            new = registry.create_subscription(registered, subscriber, table.name, is_delivered, rule)
            setup.added.append(new)
            setup.registry_statements.append(registry.build_insert(db, new))
        elif (old.is_delivered, old.rule) != (is_delivered, rule):
            new = registry.change_subscription(old, is_delivered, rule)
            setup.registry_statements.append(registry.build_update(db, old, new))
    if (setup.registry_statements or setup.install_statements) and (risk := describe_publication_risk(db)):
        remedy = f"Nothing was changed. {PUBLICATION_REMEDY}, or use one of its subscribers as the source."
        raise UsageError(risk, remedy, id="cdc.source_published", connection=db.name)
    return setup


def _find_cascading_parents(db: Database, tables: list[str]) -> list[str]:
    names = list(tables)
    for table in names:  # the list grows during the loop
        parents = {key.parent for key in db.triggers.list_unrecorded_cascades(table)}
        names += sorted(parents - set(names))
    return names[len(tables) :]


def describe_publication_risk(db: Database) -> str | None:
    if names := db.triggers.list_publications():
        return (
            f"The publication {', '.join(names)} in {db.name} includes the etl_cdc tables. "
            "Replication stops on each of its subscribers that doesn't have them."
        )
    return None


def build_script(db: Database, setup: SetupPlan) -> str:
    """Return the setup as SQL for an administrator."""
    triggers, names = db.triggers, [table.name for table in setup.tables]
    privileges = triggers.describe_privileges(names, [REGISTRY, *map(triggers.get_change_table, names)])
    statements = [*setup.registry_statements, *setup.install_statements]
    registered = registry.read_all_subscriptions(db)
    for subscription in setup.removed:
        if registry.combine_bits(registered, subscription.table) == subscription.bit:
            statements += capture.build_remove_statements(db, subscription.table)
        statements.append(registry.build_delete(db, subscription))
    script = triggers.build_script(statements) if statements else "-- Everything is in place already.\n"
    return "".join(f"-- {line}\n" for line in "\n".join(privileges).splitlines()) + script


def set_up(
    db: Database,
    subscriber: str,
    patterns: Sequence[str] | None = None,
    unless_named: Sequence[str] = (),
    wait_seconds: float = DEFAULT_WAIT_SECONDS,
    tables_file: TablesFile | None = None,
) -> SetupPlan:
    """After an error other than a lock timeout, the new subscriptions are removed again."""
    registry.lock(db)
    setup = plan_setup(db, subscriber, patterns, unless_named, tables_file)
    if setup.install_statements:
        db.triggers.check_create_privilege()
    try:
        db.run_ddl(setup.registry_statements)  # first, so that `remove` finds whatever a killed setup leaves
        for table in setup.tables:
            capture.install_triggers(db, table, wait_seconds)
    except LockedError:
        raise
    except SubjobError:
        with suppress(SubjobError):  # the first error is the one to report
            _unsubscribe(db, setup.added, wait_seconds)
        raise
    _unsubscribe(db, setup.removed, wait_seconds)
    return setup


def remove(db: Database, subscriber: str, wait_seconds: float = DEFAULT_WAIT_SECONDS) -> list[str]:
    """Drop the subscriber, and return the tables that are no longer captured."""
    registry.lock(db)
    # A setup that was killed may have left an empty registry.
    is_abandoned = not registry.read_all_subscriptions(db) and db.has_table(REGISTRY)
    return _unsubscribe(db, [] if is_abandoned else registry.read_subscriber(db, subscriber), wait_seconds)


def _unsubscribe(db: Database, subscriptions: list[Subscription], wait_seconds: float) -> list[str]:
    tokens = {subscription.token for subscription in subscriptions}
    others = [item for item in registry.read_all_subscriptions(db) if item.token not in tokens]
    uncaptured_tables = []
    for removed in subscriptions:
        bits = registry.combine_bits(others, removed.table)
        if not bits:
            statements = capture.build_remove_statements(db, removed.table)
            capture.run_with_lock_timeout(db, removed.table, statements, wait_seconds)
            uncaptured_tables.append(removed.table)
        if others:  # otherwise the table is dropped, which sends no rows to a publication
            db.execute(registry.build_delete(db, removed))
        if bits and db.has_table(db.triggers.get_change_table(removed.table)):
            ChangeIdSet(db, removed.table, bits).acknowledge(db, 0, bits)
    if not others:
        db.drop_table(REGISTRY)
    return uncaptured_tables

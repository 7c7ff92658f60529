"""load-ldap: the entries of a directory into a table."""

from subjob import job
from subjob.control.writing import parse_history_options
from subjob.services.directory import MATCH_ALL_FILTER, Search, SearchScope
from subjob.tasks.services import Destination, fetch_from_directory, load_records
from subjob.writing import IfExists


@job
def load_ldap(
    service: str,
    base: str,
    target: str,
    table: str,
    filter: str = MATCH_ALL_FILTER,
    attributes: list[str] | None = None,
    if_exists: IfExists = "fail",
    key: list[str] | None = None,
    values: dict[str, str] | None = None,
    scope: SearchScope = "subtree",
    lists: list[str] | None = None,
    binary: list[str] | None = None,
    child_tables: dict[str, str] | None = None,
    max_rejects: int = 0,
    force: bool = False,
    effective_date: str | None = None,
    overwrite_columns: list[str] | None = None,
    close_missing: bool = False,
    history_columns: dict[str, str] | None = None,
    max_reject_percent: int | None = None,
    context: str | None = None,
) -> int:
    """Load the entries of an LDAP directory into a table.

    Args:
        service: The name of the service in the context.
        base: Where the search starts, such as ou=people,dc=example,dc=com.
        target: The connection's name.
        table: TABLE or SCHEMA.TABLE.
        filter: Which entries to load, such as (&(objectClass=person)(ou={unit})).
        attributes: What to load besides dn. Default: all except passwords and operational attributes.
        if_exists: What to do with a table that exists: fail; append the rows; replace all its rows;
            upsert, which adds new keys and updates changed rows; or history, which keeps every version.
        key: The columns that identify an entry. Default: dn.
        values: The text for each {name} in the filter. It is escaped.
        scope: The whole subtree, one level below the base, or the base alone.
        lists: The attributes that are JSON lists even where they have one value.
        binary: The attributes that hold bytes, if the server's schema doesn't say so.
        child_tables: A table for each attribute whose values become rows, such as {"member": "members"}.
        max_rejects: How many entries may be rejected before the load fails.
        force: Continue if a guard would stop the run: replace leaves few or no rows, a column seems
            renamed, or a trigger changes a value.
        effective_date: For history: when the changes took effect, or a column with that date. Default: now.
        overwrite_columns: For history: the columns that change in all versions, and never start a new one.
        close_missing: For history: close the current version of each key that the source no longer has.
        history_columns: For history: other names for its columns, such as {"valid_from": "start_date"}.
        max_reject_percent: The share of the rows that may be rejected, whatever max_rejects is. Default: 50.
        context: The context to run in. Default: the default context.
    """
    history = parse_history_options(
        if_exists, effective_date, overwrite_columns, close_missing, history_columns
    )
    to = Destination(target, table, if_exists, key or [], child_tables or {}, history, force)
    search = Search(base, filter, attributes or (), values or {}, scope, lists or (), binary or ())
    return load_records(to, fetch_from_directory(service, search, to), max_rejects)

"""Reads a PostgreSQL table's indexes, constraints, sequences and triggers."""

from collections.abc import Iterator
from dataclasses import replace

from subjob.databases.operations.alter_table import MANAGED_COMMENT
from subjob.databases.session import Session
from subjob.schemas.physical import ForeignKey, Index, PhysicalTable

_ACTIONS = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}


def _build_column_names(table: str, numbers: str) -> str:
    return f"""ARRAY(
        SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS n(number, ordinal)
        JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY ordinal)"""


# Servers before version 18 lack these columns of pg_constraint, so they are read from the row as JSON.
IS_ENFORCED = "(to_jsonb(pg_constraint) ->> 'conenforced')::boolean IS NOT FALSE"
_HAS_PERIOD = "(to_jsonb(pg_constraint) ->> 'conperiod')::boolean IS TRUE"


def _build_dependency_test(catalogue: str, oid: str, table: str) -> str:
    """SQL for whether an object needs a user's own function, type or the like, which a copy won't have."""
    return f"""EXISTS (
        SELECT FROM pg_depend WHERE classid = '{catalogue}'::regclass AND objid = {oid} AND deptype = 'n'
            AND NOT (refclassid = 'pg_class'::regclass AND refobjid = {table})
            AND refclassid <> 'pg_collation'::regclass)"""


# The GiST index of UNIQUE … WITHOUT OVERLAPS is read as a plain unique index, which that constraint implies.
_INDEXES = f"""
    SELECT relname, {_build_column_names("indrelid", "indkey[0 : indnkeyatts - 1]")},
        indoption::int2[], indisunique,
        indexprs IS NULL AND indpred IS NULL
            AND (indisexclusion OR relam = (SELECT oid FROM pg_am WHERE amname = 'btree')),
        pg_get_indexdef(indexrelid), indrelid::regclass::text,
        indisexclusion OR {_build_dependency_test("pg_class", "indexrelid", "indrelid")}
    FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = to_regclass(:table) AND indisvalid AND NOT indisprimary
        AND (indisunique OR NOT indisexclusion)
    ORDER BY relname"""

# Servers before version 15 have no such column, so it is read from the row as JSON.
_DELETE_SETS = """ARRAY(SELECT jsonb_array_elements_text(
    nullif(to_jsonb(pg_constraint) -> 'confdelsetcols', 'null'))::int2)"""
_FOREIGN_KEYS = f"""
    SELECT conname, ARRAY[n.nspname, child.relname]::text[], {_build_column_names("conrelid", "conkey")},
        ARRAY[pn.nspname, parent.relname]::text[], {_build_column_names("confrelid", "confkey")},
        confdeltype::text, confupdtype::text, condeferred, confmatchtype = 'f',
        {_build_column_names("conrelid", _DELETE_SETS)}
    FROM pg_constraint
    JOIN pg_class AS child ON child.oid = conrelid JOIN pg_namespace AS n ON n.oid = child.relnamespace
    JOIN pg_class AS parent ON parent.oid = confrelid JOIN pg_namespace AS pn ON pn.oid = parent.relnamespace
    WHERE contype = 'f' AND conparentid = 0 AND {IS_ENFORCED} AND """

_CHECKS = f"""
    SELECT conname, pg_get_expr(conbin, conrelid),
        contype = 'c' AND convalidated
            AND NOT {_build_dependency_test("pg_constraint", "c.oid", "conrelid")}
    FROM pg_constraint AS c WHERE conrelid = to_regclass(:table) AND contype IN ('c', 'x') ORDER BY conname"""

# What one partition has, and the partitioned table doesn't.
_PARTITION_LOCAL_OBJECTS = """
    SELECT CASE contype WHEN 'f' THEN 'foreign key' ELSE 'constraint' END, conname::text FROM pg_constraint
        WHERE conrelid = relid AND contype IN ('c', 'f') AND conparentid = 0 AND coninhcount = 0
    UNION ALL SELECT 'index', relname FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE indrelid = relid AND NOT relispartition
    UNION ALL SELECT 'trigger', tgname FROM pg_trigger
        WHERE tgrelid = relid AND NOT tgisinternal AND tgparentid = 0"""

_OTHER_FEATURES = f"""
    SELECT 'trigger', tgname::text FROM pg_trigger WHERE tgrelid = to_regclass(:table) AND NOT tgisinternal
    UNION ALL SELECT 'policy', polname FROM pg_policy WHERE polrelid = to_regclass(:table)
    UNION ALL SELECT 'partitioning', '' FROM pg_partitioned_table WHERE partrelid = to_regclass(:table)
    UNION ALL SELECT kind || ' ' || name, 'of the partition ' || relid::text
        FROM pg_partition_tree(to_regclass(:table)), LATERAL ({_PARTITION_LOCAL_OBJECTS}) AS part(kind, name)
        WHERE level > 0
    UNION ALL SELECT 'inheritance', '' FROM pg_inherits WHERE inhrelid = to_regclass(:table)
    UNION ALL SELECT 'deferrability of', conname FROM pg_constraint WHERE conrelid = to_regclass(:table)
        AND condeferrable AND (contype IN ('p', 'u') OR contype = 'f' AND NOT condeferred)
    UNION ALL SELECT 'foreign key', conname
        || CASE WHEN {IS_ENFORCED} THEN ' (PERIOD)' ELSE ' (NOT ENFORCED)' END
        FROM pg_constraint WHERE conrelid = to_regclass(:table) AND contype = 'f' AND conparentid = 0
        AND ({_HAS_PERIOD} OR NOT {IS_ENFORCED})
    UNION ALL SELECT 'WITHOUT OVERLAPS of', conname FROM pg_constraint
        WHERE conrelid = to_regclass(:table) AND contype IN ('p', 'u') AND {_HAS_PERIOD}
    UNION ALL SELECT 'constraint', conname || ' (NOT NULL NOT VALID)' FROM pg_constraint
        WHERE conrelid = to_regclass(:table) AND contype = 'n' AND NOT convalidated
    UNION ALL SELECT DISTINCT 'comments', '' FROM pg_description
        WHERE classoid = 'pg_class'::regclass AND objoid = to_regclass(:table)
        AND description <> '{MANAGED_COMMENT}'
    UNION ALL SELECT DISTINCT 'grants', '' FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid,
        aclexplode(relacl || attacl) WHERE c.oid = to_regclass(:table)
        AND grantee NOT IN (relowner, to_regrole(quote_ident(current_user)))
    UNION ALL SELECT 'default of', attname FROM pg_attrdef AS d
        JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
        WHERE adrelid = to_regclass(:table) AND {_build_dependency_test("pg_attrdef", "d.oid", "adrelid")}
    ORDER BY 1, 2"""

_SEQUENCE = """
    SELECT coalesce(pg_get_serial_sequence(:table, :column), (
        SELECT refobjid::regclass::text FROM pg_attrdef AS d
        JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
        JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
        JOIN pg_sequence ON seqrelid = refobjid
        WHERE adrelid = to_regclass(:table) AND attname = :column LIMIT 1))"""

OTHER_OBJECTS = """
    WITH here AS (SELECT to_regnamespace(quote_ident(:schema)) AS id)
    SELECT CASE relkind WHEN 'S' THEN 'sequence ' WHEN 'f' THEN 'foreign table ' ELSE 'view ' END || relname
    FROM pg_class AS c, here WHERE relnamespace = id AND relkind IN ('v', 'm', 'f', 'S') AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid
            AND deptype IN ('a', 'i', 'e'))
    UNION SELECT 'routine ' || proname FROM pg_proc AS p, here WHERE pronamespace = id AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype IN ('i', 'e'))
    UNION SELECT 'schema ' || nspname FROM pg_namespace AS n JOIN pg_class ON relnamespace = n.oid, here
    WHERE n.oid <> id AND relkind = 'r' AND nspname !~ '^pg_|^information_schema$'
    ORDER BY 1"""


def list_foreign_keys(db: Session, table: str | None = None) -> list[ForeignKey]:
    """Return all enforced foreign keys, or those of `table` that can be copied."""
    condition = f"conrelid = to_regclass(:table) AND NOT {_HAS_PERIOD}" if table else "true"
    rows = db.query_catalogue(f"{_FOREIGN_KEYS} {condition} ORDER BY conname", table or "").all()
    return [
        ForeignKey(
            name,
            db.format_table_name(*child),
            tuple(columns),
            db.format_table_name(*parent),
            tuple(targets),
            _ACTIONS[delete],
            _ACTIONS[update],
            deferred,
            match_full,
            () if set(delete_sets) == set(columns) else tuple(delete_sets),
        )
        for name, child, columns, parent, targets, delete, update, deferred, match_full, delete_sets in rows
    ]


def find_sequence(db: Session, table: str, column: str) -> str | None:
    return db.query_catalogue(_SEQUENCE, table, column=column).scalar()


def describe_structure(db: Session, table: PhysicalTable) -> PhysicalTable:
    unsupported: list[str] = []
    indexes = tuple(_iter_indexes(db, table, unsupported))
    checks = db.query_catalogue(_CHECKS, table.name).all()
    unsupported += (f"constraint {name}" for name, _, is_portable in checks if not is_portable)
    features = db.query_catalogue(_OTHER_FEATURES, table.name).all()
    for feature, name in features:
        if feature == "default of" and (default := table[name].default) and default.form == "expression":
            table = table.replace_fields([replace(table[name], default=None)])
        elif feature in ("default of", "trigger"):
            continue
        unsupported.append(f"{feature} {name}".strip())
    return replace(
        table,
        indexes=indexes,
        foreign_keys=tuple(list_foreign_keys(db, table.name)),
        checks=tuple(sql for _, sql, is_portable in checks if is_portable),
        next_serial=_read_next_serial(db, table, unsupported),
        triggers=tuple(name for feature, name in features if feature == "trigger"),
        unsupported=tuple(unsupported),
    )


def _iter_indexes(db: Session, table: PhysicalTable, unsupported: list[str]) -> Iterator[Index]:
    rows = db.query_catalogue(_INDEXES, table.name).all()
    for name, columns, options, unique, is_plain, definition, relation, has_dependencies in rows:
        native = ""
        if not has_dependencies:
            native = definition[definition.index(" USING ", definition.index(f"{relation} USING ")) + 1 :]
        if is_plain:
            descending = tuple(column for column, option in zip(columns, options, strict=False) if option & 1)
            yield Index(name, tuple(columns), unique, descending, native)
        elif native:
            yield Index(name, (), unique, native=native)
        else:
            unsupported.append(f"index {name}")


def _read_next_serial(db: Session, table: PhysicalTable, unsupported: list[str]) -> int | None:
    if not table.serial or not (sequence := find_sequence(db, table.name, table.serial.name)):
        return None
    query = "SELECT has_sequence_privilege(seqrelid, 'SELECT'), seqincrement FROM pg_sequence"
    query += " WHERE seqrelid = to_regclass(:name)"
    can_read, step = db.fetch_all(query, {"name": sequence})[0]
    if step != 1:
        unsupported.append(f"the step of {step} in {table.serial.name}'s numbers")
    if not can_read:
        unsupported.append(
            f"the position of {sequence}, which this user can't read "
            "(numbering continues after the highest value)"
        )
        return None
    return int(db.execute(f"SELECT last_value::numeric + is_called::int FROM {sequence}").scalar_one())

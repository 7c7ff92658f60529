"""Finds missing PostgreSQL privileges."""

from collections.abc import Iterator

from subjob.databases.session import Session

_USER = """
    SELECT quote_ident(current_user), quote_ident(current_database()),
        has_database_privilege(current_database(), 'TEMP')"""

_SCHEMA = """
    SELECT quote_ident(nspname), has_schema_privilege(oid, 'USAGE'), has_schema_privilege(oid, 'CREATE')
    FROM pg_namespace WHERE nspname = :schema"""

_TABLE = """
    SELECT oid::regclass::text,
        ARRAY(SELECT required FROM unnest(CAST(:privileges AS text[])) AS required
            WHERE NOT has_table_privilege(oid, required)
            AND CASE required WHEN 'SELECT' THEN NOT has_any_column_privilege(oid, required) ELSE true END),
        ARRAY(
            SELECT s.oid::regclass::text FROM pg_attrdef AS d
            JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
            JOIN pg_class AS s ON s.oid = refobjid
            WHERE adrelid = t.oid
                AND CASE s.relkind WHEN 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END
        )
    FROM pg_class AS t
    WHERE relname = :name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = :schema)"""


def list_missing_grants(db: Session, required: dict[str, tuple[str, ...]], staging: bool) -> list[str]:
    user, database, can_stage = db.fetch_all(_USER)[0]

    def iter_missing() -> Iterator[str]:
        if staging and not can_stage:
            yield f"TEMPORARY ON DATABASE {database}"
        for table, privileges in required.items():
            schema, can_use, can_create = db.query_catalogue(_SCHEMA, table).one()
            if not can_use:
                yield f"USAGE ON SCHEMA {schema}"
            rows = db.query_catalogue(_TABLE, table, privileges=list(privileges)).all()
            if not rows:
                if "INSERT" in privileges and not can_create:
                    yield f"CREATE ON SCHEMA {schema}"
                continue
            name, missing_privileges, sequences = rows[0]
            if missing_privileges:
                yield f"{', '.join(missing_privileges)} ON {name}"
            if "INSERT" in privileges:
                yield from (f"USAGE ON SEQUENCE {sequence}" for sequence in sequences)

    return [f"GRANT {grant} TO {user}" for grant in iter_missing()]

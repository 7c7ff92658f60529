"""A database of a test's own, reached without the product's code."""

import os
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from tests.support.servers import create_plain_engine

ENGINES = ["mysql", "postgresql", "sqlite"]
GENERIC_ENGINES = ["duckdb", "firebird", "generic-mysql", "generic-postgresql"]


@dataclass
class ScratchDatabase:
    url: str  # as a user would give it to `connection.NAME`

    @property
    def engine(self):
        return sa.make_url(self.url).get_backend_name()

    def run_sql(self, *statements):
        """Run the statements as they are written, and return the last one's rows as tuples."""
        with create_plain_engine(self.url).connect().execution_options(no_parameters=True) as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement)
                rows = [tuple(row) for row in result] if result.returns_rows else []
                if self.engine == "firebird":
                    connection.commit()
            return rows

    def list_tables(self):
        return sorted(sa.inspect(create_plain_engine(self.url)).get_table_names())

    def create_user(self, *grants):
        """This database as a new user sees it; each grant is SQL with `{user}` in it."""
        user, password = f"user_{secrets.token_hex(4)}", f"pw-{secrets.token_hex(6)}"
        login = "IDENTIFIED BY" if self.engine == "mysql" else "PASSWORD"
        self.run_sql(
            f"CREATE USER {user} {login} '{password}'", *(grant.format(user=user) for grant in grants)
        )
        return self._replace_url_parts(username=user, password=password)

    def create_database(self):
        """An empty database on the same server."""
        name = f"db_{secrets.token_hex(4)}"
        if self.engine == "firebird":
            return self._create_firebird_database(name)
        self.run_sql(f"CREATE DATABASE {name}")
        return self._replace_url_parts(database=name)

    def _create_firebird_database(self, name):
        first = Path(sa.make_url(self.url).database)  # never opened, so that it can be copied
        path = shutil.copy(first, first.with_stem(name))
        os.chown(path, first.stat().st_uid, first.stat().st_gid)
        return self._replace_url_parts(database=str(path))

    def with_fast_paths_off(self):
        return self._replace_url_parts(query={"fast_paths": "off"})

    def _replace_url_parts(self, **parts):
        return ScratchDatabase(sa.make_url(self.url).set(**parts).render_as_string(hide_password=False))

"""The base of MySQL, PostgreSQL and SQLite, which use their drivers directly."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, override

import sqlalchemy as sa

from subjob.databases.access import RowRecorder
from subjob.databases.base import Database
from subjob.databases.operations.versions import VersionOperations
from subjob.databases.session import Action, Parameters
from subjob.schemas.names import TableName
from subjob.schemas.physical import PhysicalColumn


class NativeDatabase(Database):
    """The driver is in autocommit mode, and transactions are plain statements."""

    driver_name: ClassVar[str]  # SQLAlchemy's
    quote_mark: ClassVar[str] = '"'
    versions = VersionOperations
    has_transactional_ddl = True
    runs_in_process = False

    @abstractmethod
    def _open(self) -> Any:
        """Open the driver's connection, with settings for exact values."""

    @property
    @override
    def engine(self) -> str:
        return self.driver_name.partition("+")[0]

    @override
    def _connect(self, **driver_options: Any) -> sa.Connection:
        engine = sa.create_engine(
            f"{self.driver_name}://",
            creator=self._open,
            poolclass=sa.NullPool,
            pool_reset_on_return=None,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )
        with self.translate_errors():
            return engine.connect()

    @override
    def _set_up(self) -> None:
        """`_open` has done it."""

    @override
    def _disconnect(self) -> None:
        self.connection.invalidate()
        self.connection.close()

    @override
    def quote(self, name: str) -> str:
        mark = self.quote_mark
        return f"{mark}{name.replace(mark, mark * 2)}{mark}"

    @override
    def _qualify_table(self, table: str) -> TableName:
        return TableName.parse(table)

    @contextmanager
    @override
    def run_statement(self) -> Iterator[None]:
        self._close_stream()
        with self.translate_errors():
            yield

    @override
    def execute(
        self, statement: str | sa.Executable, parameters: Parameters | None = None
    ) -> sa.CursorResult[Any]:
        with self.guard_write(self, statement), self.run_statement():
            return self._send(statement, parameters)

    @override
    def begin(self) -> None:
        self.execute("BEGIN")

    @override
    def commit(self) -> None:
        self.execute("COMMIT")

    @override
    def rollback(self) -> None:
        self.execute("ROLLBACK")

    @override
    def _begin_savepoint(self) -> tuple[Action, Action]:
        savepoint = f"SAVEPOINT etl_{self._depth}"
        self.execute(savepoint)

        def release() -> None:
            self.execute(f"RELEASE {savepoint}")

        def roll_back() -> None:
            self.execute(f"ROLLBACK TO {savepoint}")
            release()

        return release, roll_back

    @override
    def cast_sql(self, field: PhysicalColumn, column: str) -> str:
        return column

    @override
    def verify_written_rows(self, table: str, key: Sequence[str]) -> AbstractContextManager[RowRecorder]:
        return nullcontext(lambda fields, columns: None)  # `fit_batch` knows what these engines would change

    def _rank_by_collation(self, table: str, column: PhysicalColumn, values_query: str) -> list[str]:
        """Implements `compute_collation_keys`. `values_query` returns each value with its position."""
        # The empty half of the UNION gives the result the column's collation.
        empty = f"SELECT {self.quote(column.name)} AS id, 0 AS n FROM {self.quote_table(table)} WHERE false"
        rows = f"({empty} UNION ALL {values_query}) AS ids"
        ranks = self.execute(f"SELECT dense_rank() OVER (ORDER BY id) FROM {rows} ORDER BY n")
        return list(map(str, ranks.scalars()))

import pytest

from subjob import job
from subjob.tasks import sql

pytestmark = pytest.mark.in_memory


@pytest.fixture
def shop(database, set_keys):
    set_keys({"connection.shop": database.url})
    return database


def test_the_steps_work_together_in_a_job(shop):
    serial = {"mysql": "int AUTO_INCREMENT", "postgresql": "serial", "sqlite": "INTEGER"}[shop.engine]

    @job
    def enrol():
        sql.execute("shop", f"CREATE TABLE people (id {serial} PRIMARY KEY, name text)")
        inserted = sql.execute("shop", "INSERT INTO people (name) VALUES (:name)", {"name": "O'Neil"})
        columns = sql.list_columns("shop", "people")
        rows = sql.select_rows("shop", "people", columns.reduce("name"), {"id": sql.last_inserted_id("shop")})
        return inserted, sql.list_tables("shop"), columns.names, rows

    assert enrol() == (1, ["people"], ["id", "name"], [{"name": "O'Neil"}])


def test_a_procedure_is_called_as_a_step(new_database, set_keys):
    database = new_database("mysql")
    set_keys({"connection.shop": database.url})
    database.run_sql("CREATE PROCEDURE twice(IN n int, OUT result int) SET result = 2 * n")

    @job
    def double():
        return sql.call_procedure("shop", "twice", 21).out

    assert double() == {"result": 42}

"""Records may omit their empty fields, in an API and in JSON, JSON Lines and XML files."""

import json
import random
from datetime import date, datetime
from decimal import Decimal

import pytest

from subjob import job, rows, step
from subjob.flows.load_api import load_api
from subjob.flows.load_file import load_file
from subjob.schemas import Schema
from tests.support.databases import ENGINES
from tests.support.errors import assert_error


@pytest.fixture
def load_records(crm_sandbox, server):
    def load_records(records, code=0, path="orders", **options):
        server.handle = lambda request: records
        options = {"key": ["id"], "if_exists": "upsert"} | options
        result = crm_sandbox.run(load_api, "crm", "warehouse", "orders", path, **options)
        assert result.code == code, result.message
        return result

    return load_records


@pytest.fixture
def warehouse(crm_sandbox, new_database):
    crm_sandbox.add_connection("warehouse", (database := new_database("sqlite")).url)
    return database


def read_orders(crm_sandbox):
    return sorted(crm_sandbox.table("warehouse", "orders"), key=lambda row: row["id"])


def test_an_omitted_field_is_null_and_a_column_of_the_user_stays(crm_sandbox, database, load_records):
    crm_sandbox.add_connection("warehouse", database.url)
    load_records([{"id": 1, "note": "a", "total": 1}, {"id": 2, "note": "b", "total": 2}])
    database.run_sql("ALTER TABLE orders ADD reviewer varchar(9)", "UPDATE orders SET reviewer = 'An'")
    load_records([])
    load_records([{"id": 2, "total": 2.5}], path="orders?day=2")  # 2.5 widens the column
    assert database.run_sql("SELECT id, note, reviewer FROM orders ORDER BY id") == [
        (1, "a", "An"),
        (2, None, "An"),
    ]
    load_records([{"id": 2}])
    assert [row["total"] for row in read_orders(crm_sandbox)] == [1, None]


def test_another_endpoint_or_field_selection_keeps_the_other_columns(crm_sandbox, load_records):
    load_records([{"id": 1, "note": "a", "total": 1}], path="orders/2026-01-31")
    load_records([{"id": 1, "score": 7}], path="scores")
    load_records([{"id": 1, "total": 2}], 2, path="orders/2026-01-31?fields=id,total")
    assert read_orders(crm_sandbox) == [{"id": 1, "note": "a", "total": 2, "score": 7}]
    load_records([{"id": 1, "total": 3}], path="orders/2026-02-01")
    assert read_orders(crm_sandbox) == [{"id": 1, "note": None, "total": 3, "score": 7}]


def test_an_omitted_field_starts_a_new_version(warehouse, load_records):
    load_records([{"id": 1, "note": "a"}], if_exists="history", effective_date="2020-01-01")
    load_records([{"id": 1}], if_exists="history", effective_date="2020-02-01")
    assert warehouse.run_sql("SELECT note, valid_to IS NULL FROM orders ORDER BY valid_from") == [
        ("a", 0),
        (None, 1),
    ]


@pytest.mark.parametrize("engine", [*ENGINES, "duckdb", "firebird"])
def test_a_column_that_has_held_only_null_takes_a_type(crm_sandbox, new_database, load_records, engine):
    crm_sandbox.add_connection("warehouse", new_database(engine).url)
    empty = dict.fromkeys(["count", "price", "paid", "day", "at", "code", "user"])
    load_records([{"id": 1, "note": "n/a", "user_id": 1} | empty])
    values = {"count": 7, "price": 1.25, "paid": True, "day": "2026-01-31", "at": "2026-01-31T10:00:00"}
    record = {"id": 2, "note": 5, "code": "007", "user_id": 2, "user": {"id": 3}} | values
    load_records([record, record], 12)  # the duplicate key fails after the columns were altered
    assert crm_sandbox.table("warehouse", "orders") == [{"id": 1, "note": "n/a", "user_id": 1} | empty]
    load_records([record])
    assert read_orders(crm_sandbox)[1] == record | {
        "note": "5",
        "price": Decimal("1.25"),
        "day": date(2026, 1, 31),
        "at": datetime(2026, 1, 31, 10),
        "user": None,
        "user.id": 3,
    }


def test_a_child_table_is_sparse_too(crm_sandbox, load_records):
    options = {"child_tables": {"lines": "lines"}}
    load_records([{"id": 1, "lines": [{"discount": None, "gift": "yes"}]}], **options)
    load_records([{"id": 1, "lines": [{"discount": 5, "size": "L"}]}], **options)
    expected = {"_parent_id": 1, "_position": 1, "discount": 5, "gift": None, "size": "L"}
    assert crm_sandbox.table("warehouse", "lines") == [expected]


def test_a_view_that_prevents_the_type_change_stops_the_load(crm_sandbox, new_database, load_records):
    crm_sandbox.add_connection("warehouse", (database := new_database("postgresql")).url)
    load_records([{"id": 1, "total": None}])
    database.run_sql("CREATE VIEW totals AS SELECT total FROM orders")
    assert_error(
        load_records([{"id": 1, "total": 5}], 11).error,
        "column.retype_failed",
        table="orders",
        column="total",
    )


@pytest.mark.parametrize("engine", ["postgresql", "mysql"])
@pytest.mark.parametrize("cursors_access", ["no table", "none", "read"])
def test_a_user_who_may_not_write_the_cursors_is_warned(
    crm_sandbox, server, new_database, engine, cursors_access
):
    def load(record, code=0, path="orders"):
        server.handle = lambda request: [record]
        result = crm_sandbox.run(load_api, "crm", "sales", "orders", path, "upsert")
        assert result.code == code, result.message
        return result

    database = new_database(engine)
    database.run_sql("CREATE TABLE orders (id bigint PRIMARY KEY, note text)")
    grants = ["GRANT SELECT, INSERT, UPDATE ON orders TO {user}"]
    if engine == "mysql":
        grants.append("GRANT CREATE TEMPORARY TABLES ON * TO {user}")
    if cursors_access != "no table":
        crm_sandbox.add_connection("sales", database.url)
        load({"id": 1, "note": "old"}, path="old_orders")
    if cursors_access == "read":
        grants.append("GRANT SELECT ON etl_cursors TO {user}")
    crm_sandbox.add_connection("sales", database.create_user(*grants).url)
    load({"id": 1, "note": "a"})
    load({"id": 2})  # a new row has no old values
    assert "no record has note" in load({"id": 1}, 2).message
    assert database.run_sql("SELECT * FROM orders ORDER BY id") == [(1, "a"), (2, None)]


def test_names_that_differ_only_in_case_are_one_column_unless_a_record_has_both(crm_sandbox, load_records):
    load_records([{"id": 1, "userUPN": "a", "e": 1, "E": 2}, {"id": 2, "userUpn": "b"}])
    load_records([{"id": 3, "userUpn": "c"}, {"id": 4, "userUPN": "d"}])
    assert [row["userUPN"] for row in read_orders(crm_sandbox)] == ["a", "b", "c", "d"]
    assert list(read_orders(crm_sandbox)[0].values()) == [1, "a", 1, 2]


def test_a_declared_or_renamed_field_may_be_omitted(crm_sandbox, load_records):
    options = {"rename": {"address.city": "city"}}
    load_records([{"id": 1, "address": {"city": "Metz"}}], **options)
    load_records([{"id": 1}], **options)
    assert read_orders(crm_sandbox) == [{"id": 1, "city": None}]

    @step
    def read_api(schema):
        return [(row.id, row[schema.split()[-2]]) for row in rows.from_api("crm", "orders", schema)]

    @step
    def read_with_types():
        return [dict(row) for row in rows.from_api("crm", "orders", types={"total": "integer", "at": "text"})]

    load_records([{"id": 1, "at": "2026-01-31T10:00:00"}])
    assert crm_sandbox.run(read_with_types).value == [{"id": 1, "at": "2026-01-31T10:00:00", "total": None}]
    load_records([{"id": 1, "email": "a@example.com", "user": {"name": "An"}}])
    assert_error(crm_sandbox.run(read_api, "id integer, user text").error, "column.not_found", column="user")
    result = crm_sandbox.run(read_api, "id integer, phone text")
    assert (result.code, result.value) == (2, [(1, None)])
    assert crm_sandbox.run(read_api, "id integer, email text, user.name text, phone text").code == 0
    assert_error(
        crm_sandbox.run(read_api, "id integer, emial text").error, "column.not_found", column="emial"
    )


@pytest.mark.parametrize("suffix", ["json", "jsonl", "xml"])
def test_files_of_records_are_sparse_too(crm_sandbox, suffix):
    def load(name, records, code=0, **options):
        elements = ("".join(f"<{k}>{v or ''}</{k}>" for k, v in record.items()) for record in records)
        texts = {
            "json": json.dumps(records),
            "jsonl": "\n".join(map(json.dumps, records)),
            "xml": f"<orders>{''.join(f'<order>{element}</order>' for element in elements)}</orders>",
        }
        path = crm_sandbox.add_file(f"{name}.{suffix}", texts[suffix])
        options |= {"record": "order"} if suffix == "xml" else {}
        result = crm_sandbox.run(load_file, path, "warehouse", "orders", "upsert", ["id"], **options)
        assert result.code == code, result.message
        return result.message

    load("orders_20260131", [{"id": 1, "note": "a", "total": None}, {"id": 2, "note": "b"}, {"id": 3}])
    # It may be a partial update, so nothing is erased.
    assert "no record has note" in load("orders_20260201", [{"id": 2, "total": 7, "city": "Metz"}], code=2)
    load("scores", [{"id": 1, "score": 3}])
    assert read_orders(crm_sandbox)[:2] == [
        {"id": 1, "note": "a", "total": None, "city": None, "score": 3},
        {"id": 2, "note": "b", "total": 7, "city": "Metz", "score": None},
    ]
    schema_file = crm_sandbox.add_file("orders.yaml", Schema.parse("id integer, total integer").to_yaml())
    load("orders_20260202", [{"id": 2, "total": 8}], schema_file=schema_file)
    assert read_orders(crm_sandbox)[1] == {"id": 2, "note": "b", "total": 8, "city": "Metz", "score": None}


def test_random_sparse_loads_leave_the_latest_record_of_each_key(crm_sandbox, load_records):
    generator, expected = random.Random(20), {}
    values = {"count": 7, "paid": True, "note": "a", "size": 40_000_000_000, "city": "Metz"}
    for _ in range(12):
        records = [
            {"id": key}
            | {name: generator.choice([None, values[name]]) for name in generator.sample(list(values), 2)}
            for key in generator.sample(range(4), generator.randint(1, 2))
        ]
        load_records(records)
        expected |= {record["id"]: record for record in records}
        assert [
            {name: value for name, value in row.items() if value is not None}
            for row in read_orders(crm_sandbox)
        ] == [
            {name: value for name, value in expected[key].items() if value is not None}
            for key in sorted(expected)
        ]


def test_rows_from_an_api_stay_sparse_on_their_way_to_a_table(crm_sandbox, server):
    @step
    def copy_orders():
        rows.from_api("crm", "orders").sort("id").to_table(
            "warehouse", "orders", if_exists="upsert", key="id"
        )

    for records in (
        [{"id": 1, "note": "a", "total": None}, {"id": 2, "note": "b"}],
        [{"id": 2, "total": 7, "city": "Metz"}],
        [{"id": 3, "total": None}],
    ):
        server.handle = lambda request, records=records: records
        assert (result := crm_sandbox.run(copy_orders)).code == 0, result.message
    assert [tuple(row.values()) for row in read_orders(crm_sandbox)] == [
        (1, "a", None, None),
        (2, None, 7, "Metz"),
        (3, None, None, None),
    ]


def test_the_fields_in_a_cursor_of_version_0_2_are_known(crm_sandbox, warehouse, load_records):
    options = {"since": "id", "since_param": "from", "rename": {"name": "title"}}
    load_records([{"id": 1, "note": "a", "name": "b"}], **options)
    warehouse.run_sql(
        "DELETE FROM etl_cursors WHERE source_name = '(fields)'",
        """UPDATE etl_cursors SET fields = '["id", "note", "name"]'""",
        "ALTER TABLE orders ADD name text",
        "UPDATE orders SET name = 'An'",
    )
    load_records([{"id": 1, "score": 7}], path="orders?view=scores")
    assert read_orders(crm_sandbox)[0]["note"] == "a"
    load_records([{"id": 1}], **options)
    assert read_orders(crm_sandbox) == [{"id": 1, "note": None, "title": None, "name": "An", "score": 7}]


@pytest.mark.parametrize(
    ("first_request", "second_request"),
    [
        ({"path": "reports/101"}, {"path": "reports/202"}),
        ({"path": "report?id=101"}, {"path": "report?id=202"}),
        ({"path": "api.php?action=names"}, {"path": "api.php?action=scores"}),
        ({"path": "query?q=SELECT+id,name"}, {"path": "query?q=SELECT+id,score"}),
        ({"body": '{"query": "{ users { id name } }"}'}, {"body": '{"query": "{ users { id score } }"}'}),
        ({"body": "<getNames/>"}, {"body": "<getScores/>"}),
    ],
)
def test_requests_to_one_endpoint_keep_each_others_columns(
    crm_sandbox, load_records, first_request, second_request
):
    for score in (1, 2):
        load_records([{"id": 1, "name": "An"}], **first_request)
        load_records([{"id": 1, "score": score}], **second_request)
    assert read_orders(crm_sandbox) == [{"id": 1, "name": "An", "score": 2}]
    load_records([{"id": 1}], **first_request)
    assert read_orders(crm_sandbox) == [{"id": 1, "name": None, "score": 2}]


@pytest.mark.parametrize(
    "paths",
    [
        ("orders", "orders?changed=2026-02-01T10:00:00%2B07:00&per_page=50&min_id=7"),
        ("orders/20260131?status=paid", "orders/20260201?status=open"),
        ("orders?q=day>2026-01-31", "orders?q=day>2026-02-01"),
    ],
)
def test_requests_that_differ_in_dates_and_filters_are_one_source(crm_sandbox, load_records, paths):
    load_records([{"id": 1, "note": "a"}], path=paths[0])
    load_records([{"id": 1}], path=paths[1])
    assert read_orders(crm_sandbox) == [{"id": 1, "note": None}]


@pytest.mark.parametrize("if_exists", ["upsert", "history"])
def test_a_table_with_no_stored_fields_warns_once(warehouse, load_records, if_exists):
    load_records([{"id": 1, "note": "a", "total": 1}], if_exists=if_exists)
    warehouse.run_sql("DROP TABLE etl_cursors")  # as version 0.2.0 left the database
    assert "no record has note, so" in load_records([{"id": 1, "total": 1}], 2, if_exists=if_exists).message
    load_records([{"id": 1, "total": 1}], if_exists=if_exists)


@pytest.mark.parametrize(
    "patterns", [["crm/export.json", "erp/export.json"], ["in/s3.json", "in/ga4.json"], ["in/*.json"]]
)
def test_different_files_keep_each_others_columns(crm_sandbox, patterns):
    names = patterns if len(patterns) == 2 else ["in/all.json", "in/totals.json"]
    directory = crm_sandbox.add_file(names[0], '[{"id": 1, "note": "a", "total": 1}]').parent.parent
    crm_sandbox.add_file(names[1], '[{"id": 1, "total": 2}]')
    for pattern in patterns * 2:
        result = crm_sandbox.run(load_file, directory / pattern, "warehouse", "orders", "upsert", ["id"])
        assert result.code == 0, result.message
    assert read_orders(crm_sandbox) == [{"id": 1, "note": "a", "total": 2}]


@pytest.mark.parametrize("operation", ["loop", "join"])
def test_rows_that_a_job_changes_stay_sparse(crm_sandbox, server, operation):
    @step
    def copy_orders():
        orders = rows.from_api("crm", "orders").cache()
        if operation == "join":
            regions = rows.from_values([{"id": 1, "region": "north"}])
            orders.join(regions, "id").to_table("warehouse", "orders", if_exists="upsert", key="id")
            return
        with rows.to_table("warehouse", "orders", if_exists="upsert", key="id") as output:
            for order in orders:
                del order["etag"]
                output.write(order, region="north")

    @step
    def copy_totals():
        with rows.to_table("warehouse", "orders", if_exists="upsert", key="id") as output:
            for order in rows.from_api("crm", "orders"):
                output.write(id=order.id, total=order.total + 1)

    for record in ({"note": "a", "total": None}, {"total": 7, "city": "Metz"}):
        server.handle = lambda request, record=record: [{"id": 1, "etag": "x"} | record]
        assert (result := crm_sandbox.run(copy_orders)).code == 0, result.message
    assert crm_sandbox.run(copy_totals).code == 0
    (order,) = read_orders(crm_sandbox)
    assert [order[name] for name in ("note", "total", "city", "region")] == [None, 8, "Metz", "north"]


def test_a_dry_run_stores_no_fields(crm_sandbox, warehouse, server):
    @job
    def copy_orders(dry_run: bool = False):
        rows.from_api("crm", "orders").to_table("warehouse", "orders", if_exists="upsert", key="id")

    server.handle = lambda request: [{"id": 1}]
    assert crm_sandbox.run(copy_orders, dry_run=True).code == 0
    assert not warehouse.list_tables()


def test_a_declared_column_that_may_be_misnamed_gives_a_warning(crm_sandbox, load_records):
    schema_file = crm_sandbox.add_file("orders.yaml", Schema.parse("id integer key, phone text").to_yaml())
    options = {"schema_file": schema_file}
    load_records([{"id": 1}], **options)
    assert "undeclared fields mobile" in load_records([{"id": 1, "mobile": "1"}], 2, **options).message
    load_records([{"id": 1, "phone": "1"}, {"id": 2, "phone": "2"}], **options)
    load_records([{"id": 1, "note": "a"}], **options)
    assert [row["phone"] for row in read_orders(crm_sandbox)] == [None, "2"]
    assert "phone_number" in load_records([{"id": 1, "phone_number": "1"}], 2, **options).message

import pytest

from subjob.convert.java import Expressions, Scope, Statements
from subjob.convert.talend.queries import bind_values
from tests.convert.talend.designs import Design

ADDRESS = {
    "HOST": '"db.example.com"',
    "PORT": '"3306"',
    "DBNAME": '"shop"',
    "USER": '"etl"',
    "PASS": '"hunter"',
}
SHARED = {"USE_EXISTING_CONNECTION": True, "CONNECTION": "tMysqlConnection_1"}
COLUMNS = "id int key, name String 5, day Date yyyy-MM-dd, rate Float"


@pytest.fixture(params=["mysql", "postgresql", "sqlite"])
def shop(request, new_database, talend):
    talend.sandbox.add_connection("shop", (database := new_database(request.param)).url)
    return database


def write(job, text, action, after, **options):
    source = job.rows(COLUMNS, text, after=after, by="SUBJOB_OK")
    job.add("tMysqlOutput", after=source, TABLE='"items"', DATA_ACTION=action, **options)
    return source


def test_rows_are_inserted_updated_and_deleted_and_a_refused_one_is_rejected(talend, job, shop):
    last = write(
        job,
        "1;a;2024-01-31;0.1\n1;twice;;\n2;b;;\n3;c;;",
        "INSERT",
        None,
        TABLE_ACTION="DROP_IF_EXISTS_AND_CREATE",
        **ADDRESS,
    )
    last = write(job, "2;O'B;;\n4;d;;", "INSERT_OR_UPDATE", last, **ADDRESS)
    last = write(job, "3;;;", "DELETE", last, **ADDRESS)
    query = """"select * from items where name <> '" + context.name + "' and id < " + context.top """
    job.log(job.add("tMysqlInput", COLUMNS, after=last, by="SUBJOB_OK", QUERY=query, **ADDRESS))
    job.context(name="' or '1'='1", top=("Integer", "9"))
    assert sorted(talend.run(job, code=1)) == ["1|a|2024-01-31|0.1", "2|O'B||", "4|d||"]
    assert len(talend.result.rejects) == 1
    assert "mysql://etl:${SHOP_PASSWORD}@db.example.com:3306/shop" in talend.text()
    assert "hunter" not in talend.text()


def test_only_what_is_committed_stays(talend, job, shop):
    last = write(
        job, "1;a;;", "INSERT", job.add("tMysqlConnection", **ADDRESS), TABLE_ACTION="CREATE", **SHARED
    )
    last = job.add("tMysqlCommit", after=last, by="SUBJOB_OK", CONNECTION=SHARED["CONNECTION"], CLOSE=False)
    last = job.add(
        "tMysqlRow", after=last, by="SUBJOB_OK", QUERY='''"update items set name = 'b'"''', **SHARED
    )
    last = write(job, "2;c;;", "INSERT", last, **SHARED)
    job.log(
        last := job.add(
            "tMysqlInput",
            "name String",
            after=last,
            by="SUBJOB_OK",
            QUERY='"select name from items order by id"',
            **SHARED,
        )
    )
    job.add("tMysqlClose", after=last, by="SUBJOB_OK", CONNECTION=SHARED["CONNECTION"])
    assert talend.run(job) == ["b", "c"]
    assert shop.run_sql("select name from items") == [("a",)]


def test_a_child_cannot_write_into_its_parents_transaction_by_accident(talend, job):
    write(child := Design("child"), "2;b;;", "INSERT", None, **ADDRESS)
    last = write(
        job, "1;a;;", "INSERT", job.add("tMysqlConnection", **ADDRESS), TABLE_ACTION="CREATE", **SHARED
    )
    last = job.add("tRunJob", after=last, by="SUBJOB_OK", PROCESS="child")
    job.add("tMysqlCommit", after=last, by="SUBJOB_OK", CONNECTION=SHARED["CONNECTION"])
    talend.run(job, child, code=11)
    assert "has a transaction open" in talend.result.message


def test_jdbc_parameters_for_tls_are_not_dropped_in_silence(talend, job):
    parameters = '"noDatetimeStringSync=true&requireSSL=true"'
    job.add("tMysqlRow", QUERY='"select 1"', PROPERTIES=parameters, **ADDRESS)
    assert talend.convert(job) == {"demo": ["the JDBC parameters requireSSL"]}


def test_a_connection_that_the_job_changes_while_it_runs_makes_it_partial(talend, job):
    job.context(host="a")
    first = job.java('context.host = "b";')
    job.add(
        "tMysqlRow", after=first, by="SUBJOB_OK", QUERY='"select 1"', **ADDRESS | {"HOST": "context.host"}
    )
    assert "changes the variable host" in talend.convert(job)["demo"][0]


@pytest.mark.parametrize(
    ("java", "sql", "values"),
    [
        ('''"a like 'it''s " + text + "%'"''', "'a like :text'", {"text": '''f"it's {java.text(text)}%"'''}),
        (
            '"a in (" + number + ", " + number + ")"',
            "'a in (:number, :number_2)'",
            {"number": "number", "number_2": "number"},
        ),
        ('''"a in ('" + text + "')"''', '''f"a in ('{java.text(text)}')"''', {}),
        ('"from t_" + number', 'f"from t_{number}"', {}),
        ('"order by " + number', 'f"order by {number}"', {}),
        ('"a in (" + text + ")"', 'f"a in ({java.text(text)})"', {}),
    ],
)
def test_a_value_is_bound_only_where_it_cannot_be_sql(java, sql, values):
    Statements(scope := Scope()).translate_block("String text; int number;")
    query, bound = bind_values(Expressions(scope).translate(java))
    assert (query.code, bound) == (sql, values)


def test_a_value_that_the_job_escapes_itself_keeps_one_quote(talend, job, new_database):
    talend.sandbox.add_connection("shop", new_database("sqlite").url)
    job.context(name="O'B")
    query = """"select '" + context.name.replace("'", "''") + "'" """
    job.log(job.add("tMysqlInput", "name String", QUERY=query, **ADDRESS))
    assert talend.run(job) == ["O'B"]


def test_too_many_rejects_leave_the_table_and_the_file_unwritten(talend, job, new_database):
    talend.sandbox.add_connection("shop", (database := new_database("sqlite")).url)
    talend.sandbox.add_file("in.csv", "1\n" + "x\n" * 101)
    source = job.add("tFileInputDelimited", "id int", FILENAME='"in.csv"')
    options = {"TABLE": '"items"', "DATA_ACTION": "INSERT", "TABLE_ACTION": "CREATE"}
    job.add(
        "tFileOutputDelimited",
        after=job.add("tMysqlOutput", after=source, **options, **ADDRESS),
        FILENAME='"out.csv"',
    )
    talend.run(job, code=12)
    assert database.run_sql("select * from items") == []
    assert not (talend.sandbox.folder / "out.csv").exists()


@pytest.mark.parametrize("between", [None, "tReplicate"])
def test_a_table_that_follows_a_sort_is_emptied_only_after_it_was_read(talend, job, shop, between):
    last = write(job, "1;a;;\n2;b;;", "INSERT", None, TABLE_ACTION="CREATE", **ADDRESS)
    last = job.add(
        "tMysqlInput", COLUMNS, after=last, by="SUBJOB_OK", QUERY='"select * from items"', **ADDRESS
    )
    last = job.add(between, after=last) if between else last
    last = job.add("tSortRow", after=last, CRITERIA=[{"COLNAME": "id", "SORT": "num", "ORDER": "desc"}])
    job.add(
        "tMysqlOutput", after=last, TABLE='"items"', DATA_ACTION="INSERT", TABLE_ACTION="CLEAR", **ADDRESS
    )
    talend.run(job)
    assert shop.run_sql("select name from items order by id") == [("a",), ("b",)]


def read_items(job, **options):
    return job.add("tMysqlInput", COLUMNS, QUERY='"select * from items"', **ADDRESS, **options)


def refill_items(job, after):
    options = {"TABLE": '"items"', "DATA_ACTION": "INSERT", "TABLE_ACTION": "CLEAR"}
    job.add("tMysqlOutput", after=after, **options, **ADDRESS)


@pytest.fixture
def items(talend, new_database):
    talend.sandbox.add_connection("shop", (database := new_database("sqlite")).url)
    database.run_sql("create table items (id integer, name text, day timestamp, rate real)")
    database.run_sql("insert into items (id, name) values (1, 'a')")
    return database


GATHERING = {
    "tSortRow": {"CRITERIA": [{"COLNAME": "id", "SORT": "num", "ORDER": "desc"}]},
    "tAggregateRow": {"GROUPBYS": [{"OUTPUT_COLUMN": each, "INPUT_COLUMN": each} for each in ("id", "name")]},
    "tDenormalize": {"DENORMALIZE_COLUMNS": [{"INPUT_COLUMN": "name", "DELIMITER": '","'}]},
}


@pytest.mark.parametrize("kind", GATHERING)
def test_united_rows_are_all_read_before_the_table_after_a_sort_or_group_is_emptied(talend, job, items, kind):
    unite = job.add("tUnite", COLUMNS)
    job.link(job.add("tReplicate", after=read_items(job)), unite)
    job.link(job.rows(COLUMNS, "2;b;;"), unite)
    refill_items(job, job.add(kind, after=unite, **GATHERING[kind]))
    talend.run(job)
    assert items.run_sql("select name from items order by id") == [("a",), ("b",)]


def test_a_file_that_fails_before_a_sort_leaves_the_table_as_it_was(talend, job, items):
    source = job.add("tFileInputDelimited", COLUMNS, FILENAME='"missing.csv"', DIE_ON_ERROR=True)
    refill_items(job, job.add("tSortRow", after=source, **GATHERING["tSortRow"]))
    talend.run(job, code=12)
    assert items.run_sql("select name from items") == [("a",)]


def test_a_lookup_before_a_unite_is_loaded_before_its_table_is_emptied(talend, job, items):
    mapping = job.map(job.rows("id int", "1"), "wanted")
    job.link(read_items(job), mapping, "LOOKUP", "old")
    job.table(mapping, "input", "old", {"id int": "wanted.id"}, innerJoin=True)
    job.table(mapping, "output", "found", {"id int": "old.id", "name String": 'old.name + "!"'})
    job.link(mapping, unite := job.add("tUnite", "id int, name String"), name="found")
    refill_items(job, unite)
    talend.run(job)
    assert items.run_sql("select name from items") == [("a!",)]


def test_a_link_with_a_default_name_is_named_after_its_table_and_only_tabs_in_texts_stay(talend, job, items):
    query = '''"select\n\tname || '\t!'\nfrom items"'''
    job.log(job.add("tMysqlInput", "name String", QUERY=query, **ADDRESS))
    assert talend.run(job) == ["a\t!"]
    module = (talend.out / "jobs/demo.py").read_text()
    assert "\n    name || '\\t!'\n" in module
    assert "for items in" in module
    assert "row1" not in module


def test_a_postgresql_session_has_the_contexts_time_zone(talend, job, new_database):
    talend.sandbox.add_connection("shop", (shop := new_database("postgresql")).url)
    talend.sandbox.set_keys({"timezone": "Asia/Tokyo"})
    shop.run_sql("CREATE TABLE items (id int, name text, day timestamptz, rate real)")
    query = """"select current_setting('TimeZone')" """
    job.log(read := job.add("tMysqlInput", "zone String", QUERY=query, **ADDRESS))
    write(job, "1;a;2024-01-31;", "INSERT", read, **ADDRESS)
    assert talend.run(job) == ["Asia/Tokyo"]
    assert shop.run_sql("SELECT day = '2024-01-31 00:00+09' FROM items") == [(True,)]

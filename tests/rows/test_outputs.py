import gzip

import pytest

from subjob import abort, rows
from tests.support.errors import assert_error


def write(path, text, fails=False, **options):
    with rows.to_text(path, **options) as output:
        output.write(text)
    if fails:
        abort("The step failed.")


@pytest.mark.parametrize(("name", "unpack"), [("a.txt", bytes), ("a.txt.gz", gzip.decompress)])
def test_text_is_appended_only_by_a_step_that_succeeds_and_has_one_bom(sandbox, name, unpack):
    for text, fails in (("é\r\n", False), ("lost\n", True), ("b\n", False)):
        sandbox.run(write, name, text, fails, encoding="utf-16", append=True)

    assert unpack((sandbox.folder / name).read_bytes()) == "é\r\nb\n".encode("utf-16")


def test_a_character_that_the_encoding_lacks_leaves_the_old_file(sandbox):
    file = sandbox.add_file("a.txt", "old")

    result = sandbox.run(write, "a.txt", "€", encoding="latin-1")

    assert_error(result.error, "file.unencodable_character")
    assert file.read_text() == "old"


def test_text_and_rows_cannot_go_to_one_file(sandbox):
    def write_both():
        write("a.csv", "text")
        rows.from_values([{"id": 1}]).to_file("a.csv")

    assert_error(sandbox.run(write_both).error, "output.written_twice")
    assert not (sandbox.folder / "a.csv").exists()


def test_forcing_one_output_leaves_the_guards_of_the_others_on(run, new_database):
    shop = new_database("sqlite")
    for table in ("errors", "orders"):
        shop.run_sql(f"CREATE TABLE {table} (id INT)", f"INSERT INTO {table} VALUES (1)")

    def empty_tables(*tables):
        for table in tables:
            rows.from_values([]).to_table("shop", table, if_exists="replace", force=table == "errors")

    assert run(lambda: empty_tables("errors", "orders"), shop=shop).code == 14
    assert run(lambda: empty_tables("errors"), shop=shop).code == 0
    assert (shop.run_sql("SELECT * FROM errors"), shop.run_sql("SELECT * FROM orders")) == ([], [(1,)])

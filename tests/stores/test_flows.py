"""Flows and jobs on remote files."""

from datetime import date
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from prefect import Flow

from subjob import archive_files, current_context, job, return_code, rows, send_mail, step
from subjob.blocks.context_writer import save_context
from subjob.customer360.settings import ShopSettings
from subjob.errors import UsageError
from subjob.flows.dump_tables import dump_tables
from subjob.flows.export_query import export_query
from subjob.flows.load_file import load_file
from subjob.flows.load_tables import load_tables
from subjob.flows.run_sql import run_sql
from subjob.tasks.customer360.members import check_members_header
from subjob.tasks.customer360.orders import get_orders_path, load_orders
from tests.support.errors import raises_error
from tests.support.manual import run_page
from tests.support.runs import read_last_run


def test_the_flows_read_and_write_remote_files(remote, sandbox):
    sandbox.set_keys(remote.keys)
    for name in ("db", "copy"):
        sandbox.add_connection(name)
    remote.put("in/a.csv", "id\n1\nx\n")
    remote.put("in/b.csv", "id\n2\n")
    remote.put("t.yaml", "version: 1\ncolumns:\n- {name: id, type: integer, key: true}\n")
    remote.put("t.sql", "INSERT INTO t VALUES (3)")
    remote.put("tables.yaml", "tables:\n  t: {name: u}\n")
    url = remote.url

    loaded = sandbox.run(load_file, f"{url}/in/*.csv", "db", "t", max_rejects=1, schema_file=f"{url}/t.yaml")
    assert loaded.code == 1, loaded.message
    [rejects] = sandbox.folder.glob("output/rejected*")
    assert f"{url}/in/a.csv" in rejects.read_text()
    dump = {"tables_file": f"{url}/tables.yaml", "overwrite": True}
    for flow, arguments, options in [
        (run_sql, ["db"], {"file": f"{url}/t.sql"}),
        (export_query, [], {"source": "db", "table": "t", "file": Path(f"{url}/out/t.csv")}),
        (dump_tables, ["db", f"{url}/dump"], dump),
        (dump_tables, ["db", f"{url}/dump"], dump | {"format": "parquet"}),
        (load_tables, [], {"directory": f"{url}/dump", "target": "copy"}),
    ]:
        result = sandbox.run(flow, *arguments, **options)
        assert result.code == 0, result.message
    files = remote.read_files()
    assert files["out/t.csv"].split() == [b"id", b"1", b"2", b"3"]
    assert {name for name in files if name.startswith("dump")} == {"dump/manifest.json", "dump/u.parquet"}
    assert sandbox.table("copy", "u") == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_a_job_is_resumed_after_its_remote_inputs_were_archived(remote, sandbox):
    sandbox.set_keys(remote.keys)
    remote.put("in/a.csv", "id\n1\n")
    failures = [ZeroDivisionError]

    @step(checkpoint=True)
    def convert() -> Path:
        rows.from_file(f"{remote.url}/in/*.csv").to_file(f"{remote.url}/out.csv")
        return Path(f"{remote.url}/out.csv")

    @job(retries=1)
    def nightly():
        file = convert()
        archive_files(f"{remote.url}/in/*.csv", f"{remote.url}/done")
        if failures:
            remote.put("in/a.csv", "id\n100\n")
            raise failures.pop()
        send_mail("Done", to="ann@example.com", attachments=[file])

    result = sandbox.run(nightly)
    assert result.code == 0, result.message
    assert result.mails[-1].attachments["out.csv"].split() == [b"id", b"1"]
    files = {name.partition("/")[0]: content.split()[1] for name, content in remote.read_files().items()}
    assert files == {"done": b"1", "in": b"100", "out.csv": b"1"}


def test_a_remote_zip_is_loaded_once_across_a_dry_run_and_a_resume(remote, sandbox):
    def build_archive(row_id):
        with ZipFile(content := BytesIO(), "w", ZIP_DEFLATED) as archive:
            archive.writestr("export.csv", f"id\n{row_id}\n")
        return content.getvalue()

    sandbox.set_keys(remote.keys)
    sandbox.add_table("shop", "facts", [], "id integer")
    remote.put("in/a.zip", loaded_content := build_archive(1))
    # Its size differs: SFTP has whole seconds, and the tests do not wait for a file to be stable.
    late_content, failures = build_archive(2_000_000), []

    @step
    def load_facts() -> None:
        rows.from_file(f"{remote.url}/in/*.zip").to_table("shop", "facts", if_exists="append")

    @job(retries=1)
    def nightly(dry_run: bool = False):
        load_facts()
        archive_files(f"{remote.url}/in/*.zip", f"{remote.url}/done")
        if failures:
            remote.put("in/a.zip", late_content)
            raise failures.pop()

    assert sandbox.run(nightly, dry_run=True).code == 0
    assert (sandbox.table("shop", "facts"), remote.read_files()) == ([], {"in/a.zip": loaded_content})
    failures.append(ZeroDivisionError)
    result = sandbox.run(nightly)
    assert result.code == 0, result.message
    assert sandbox.table("shop", "facts") == [{"id": 1}]
    files = {name.partition("/")[0]: content for name, content in remote.read_files().items()}
    assert files == {"done": loaded_content, "in": late_content}


def test_a_run_is_not_resumed_if_a_remote_input_has_changed(bucket, sandbox):
    sandbox.set_keys(bucket.keys)
    bucket.put("a.csv", "id\n1\n")

    @job(retries=1)
    def nightly():
        step(checkpoint=True, name="read")(lambda: len(list(rows.from_file(f"{bucket.url}/a.csv"))))()
        bucket.put("a.csv", "id\n2\n")
        raise ZeroDivisionError

    assert f"the file {bucket.url}/a.csv has changed" in sandbox.run(nightly).message


def test_the_members_file_and_the_orders_of_a_saved_context(bucket, prefect_server, tmp_path):
    bucket.put("members.csv", "customer_id,full_name,email,phone\nC1,An,an@example.com,\n")
    bucket.put(
        "in/orders_20260131.csv", "invoice_id,customer_id,amount,purchase_date\nI1,C1,9.50,2026-01-31\n"
    )
    day, keys = (
        date(2026, 1, 31),
        {"output_dir": str(tmp_path), "connection.warehouse": f"sqlite:///{tmp_path}/w.db"},
    )
    keys |= {"input_file_path": f"{bucket.url}/members.csv", "orders_dir": f"{bucket.url}/in"}
    save_context(bucket.name, keys | bucket.keys)

    @job
    def orders_of_the_day():
        check_members_header(current_context().settings.section(ShopSettings))
        load_orders(get_orders_path(day), day, force=False)
        return [row.invoice_id for row in rows.from_table("warehouse", "orders")]

    assert orders_of_the_day(context=bucket.name) == ["I1"]


def test_a_password_that_the_ui_stored_is_removed(set_keys):
    state = Flow.__call__(load_file, "sftp://ann:s3cret@127.0.0.1/a.csv", "db", return_state=True)
    assert (return_code(state), read_last_run("load-file").parameters["file"]) == (11, "*** (secret removed)")


def test_a_password_in_an_address_is_refused_before_the_run_is_stored():
    with raises_error(UsageError, "secret.in_address", parameter="file") as raised:
        load_file(Path("sftp://ann:s3cret@127.0.0.1/a.csv"), "db")
    assert "s3cret" not in str(raised.value)


def test_the_manual(sftp_directory, bucket, set_keys, new_database, tmp_path, monkeypatch):
    database = new_database("sqlite")
    sftp_directory.put("out/orders_1.csv", "id,total\n1,9.50\n")
    keys = {key.replace("store", "partner"): value for key, value in sftp_directory.keys.items()}
    keys |= {key.replace("store", "lake"): value for key, value in bucket.keys.items()}
    set_keys(keys | {"connection.warehouse": database.url})
    addresses = {"sftp://files.example.com": sftp_directory.url, "s3://acme-lake": bucket.url}
    run_page("how-to/use-remote-files.md", tmp_path, replacements=addresses)
    assert database.run_sql("SELECT id FROM orders") == [(1,)]
    assert list(bucket.read_files()) == ["orders/orders_1.csv"]
    assert [name.partition("/")[0] for name in sftp_directory.read_files()] == ["done"]

import secrets

import pytest

from subjob.blocks.context_writer import save_context
from tests.support.commands import run_subjob
from tests.support.daily_load import create_daily_load_shop
from tests.support.servers import reserve_port


@pytest.fixture
def saved(prefect_server, new_database, mailbox, tmp_path):
    with create_daily_load_shop(tmp_path, new_database("mysql"), new_database("postgresql")) as chain:
        name = f"c{secrets.token_hex(4)}"
        save_context(name, {key: str(value) for key, value in (chain.keys | mailbox.keys).items()})
        yield name, chain


def test_check_tries_everything_and_changes_nothing(saved, mailbox):
    name, chain = saved
    lines = run_subjob("context", "check", name).splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * 7
    assert (chain.warehouse.list_tables(), mailbox.messages) == ([], [])
    assert not (chain.directory / "output").exists()


def test_check_gives_a_remedy_for_each_failure(saved):
    name, chain = saved
    reader = chain.warehouse.create_user("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    wrong = {
        "db_password": "not-the-password",
        "connection.warehouse": reader.url,
        "members.column.email": "Thư",
        "orders_dir": chain.directory / "nowhere",
        "output_dir": chain.orders_path / "output",
        "api_token": "not-the-token",
        "smtp_port": reserve_port(),
    }
    output = run_subjob("context", "check", name, keys=wrong, code=13)
    assert output.count("FAILED") == 7, output
    for remedy in (
        "password",
        "GRANT CREATE",
        "members.column.email",
        "another orders_dir",
        "api_token",
        "smtp_port",
    ):
        assert remedy in output
    assert "not-the-" not in output


def test_show_list_and_delete(saved):
    name, _ = saved
    shown = run_subjob("context", "show", name)
    assert "api_token=***\n" in shown
    assert "connection.pos=mysql://admin:***@127.0.0.1" in shown
    run_subjob("context", "delete", name)
    assert name not in run_subjob("context", "list")


def test_a_misspelt_default_is_refused():
    output = run_subjob("context", "save", "dev", "--set", "defaults.on_invalid_emial=keep", code=11)
    assert "Did you mean defaults.on_invalid_email?" in output

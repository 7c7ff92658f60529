"""The examples in the pages about running jobs, run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest

from subjob.blocks.context_writer import delete_context, save_context, set_default_context
from subjob.flows.daily_load import daily_load
from tests.support.commands import start_subjob
from tests.support.daily_load import DAY, ORDERS, create_daily_load_shop, write_stable_file

ROOT = Path(__file__).parents[1]


@pytest.fixture
def failed_daily_load(prefect_server, new_database, mailbox, tmp_path):
    with create_daily_load_shop(tmp_path, new_database("mysql"), new_database("postgresql")) as chain:
        save_context("prod", {key: str(value) for key, value in (chain.keys | mailbox.keys).items()})
        set_default_context("prod")
        chain.orders_path.unlink()
        assert daily_load(DAY, return_state=True).is_failed()
        write_stable_file(chain.orders_path, ORDERS)
        yield chain
        delete_context("prod")


@pytest.mark.parametrize("page", ["runbook.md", "jobs.md", "from-talend-and-hop.md"])
def test_examples_run_as_printed(page, failed_daily_load, tmp_path):
    examples = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for language, text in examples:
        if language == "python":
            (tmp_path / text.split()[1]).write_text(text)
        elif language == "sql":
            assert failed_daily_load.warehouse.run_sql(text)
        else:
            for example in text.split("$ subjob ")[1:]:
                command, *expected_lines = example.splitlines()
                process = start_subjob(*shlex.split(command), cwd=tmp_path)
                output, _ = process.communicate()
                assert all(line in output for line in expected_lines), output
                assert (process.returncode != 0) == ("failed (code" in example), output


def test_links_between_pages_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
                ]

"""Running a page of the manual as it is printed."""

import re
import shlex
from pathlib import Path

from tests.support.commands import start_subjob

DOCS = Path(__file__).parents[2] / "docs"


def run_page(page, directory, database=None, replacements=None):
    """Follow the page's code blocks in order, in `directory`.

    A block whose opening line names a file, or whose first line is `# NAME.py`, is saved. An `sql` block runs
    on the database. Each `$ subjob` command must print the lines below it, and fail only if they say so.
    `replacements` maps the page's example addresses to those of the test's servers.
    """
    page_text = (DOCS / page).read_text()
    for example, address in (replacements or {}).items():
        page_text = page_text.replace(example, address)
    blocks = re.findall(r"```(\w+) ?(\S*)\n(.*?)```", page_text, re.DOTALL)
    assert blocks
    for language, name, text in blocks:
        if name := name or (text.split()[1] if re.match(r"# \S+\.py\n", text) else ""):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        elif language == "sql":
            rows = database.run_sql(*filter(str.strip, text.split(";\n")))
            assert rows or not text.startswith("SELECT")
        elif language == "console":
            for example in text.split("$ subjob ")[1:]:
                _run_command(example, directory)


def _run_command(example, directory):
    command, *expected_lines = example.replace("\\\n", "").splitlines()
    process = start_subjob(*shlex.split(command), cwd=directory)
    output, _ = process.communicate()
    for line in expected_lines:
        assert re.search(".*".join(map(re.escape, line.split("…"))), output), f"{line}\nis not in\n{output}"
    failure = re.search(r"failed \(code (\d+)\)", example)
    assert process.returncode == (int(failure[1]) if failure else 0), output

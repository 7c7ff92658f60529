"""`subjob demo`, as a real process."""

import shlex

from tests.support.commands import run_subjob
from tests.support.customer_shop import NOON_TIMEZONE


def test_the_demo_and_all_that_it_suggests(prefect_server, tmp_path):
    production_env = {
        "SUBJOB_CONNECTION__WAREHOUSE": f"sqlite:///{tmp_path}/real.db",
        "SUBJOB_POS__TABLE": "real",
    }
    production_env["TZ"] = NOON_TIMEZONE  # the demo drops every key, and takes the machine's zone
    output = run_subjob("demo", "--dir", "my demo", cwd=tmp_path, env=production_env)
    for expected in ("Funnel", "GOLD", "Moved down", ".xlsx", "movers_"):
        assert expected in output
    lines = output.partition("then try:")[2].splitlines()
    commands = [shlex.split(line)[3:] for line in lines if line.strip() and "#" not in line]
    results = [
        (0, "C002 (TRAN THI BICH) is BRONZE with 50 points"),
        (0, "invalid_email"),
        (0, "differences_"),
        (0, "differences_"),
        (14, "Error id: feed.suspect"),
        (0, "C001 (NGUYEN VAN AN) is forgotten"),
    ]
    for command, (code, expected) in zip(commands, results, strict=True):
        assert expected in run_subjob(*command, code=code, cwd=tmp_path, env=production_env)
    assert [path.name for path in tmp_path.iterdir()] == ["my demo"]


def test_the_demo_replaces_no_file_but_its_own(tmp_path):
    (tmp_path / "members.csv").write_text("real")
    assert "Error id: file.exists" in run_subjob("demo", "--dir", tmp_path, code=11)
    assert (tmp_path / "members.csv").read_text() == "real"

"""The product as a user installs it: outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV", "uv")

pytestmark = pytest.mark.usefixtures("system_certificates")


def run(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_the_wheel_holds_every_module_under_one_name(tmp_path):
    run(UV, "build", "--out-dir", tmp_path, ROOT)  # through the source distribution
    [wheel] = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")}
    modules = (ROOT / "subjob").rglob("*.py", recurse_symlinks=True)
    assert packed == {path.relative_to(ROOT).as_posix() for path in modules}


@pytest.fixture
def repository(tmp_path):
    """A git repository of the checkout as it is now, with its uncommitted changes."""
    repository = tmp_path / "subjob.git"
    run("git", "init", "-q", "--bare", repository)
    git = ["git", "--git-dir", repository, "--work-tree", ROOT]
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "All")
    return repository


def test_the_demo_and_a_containers_commands_work_when_installed_from_a_git_url(repository, tmp_path):
    locked = tmp_path / "locked.txt"
    locked.write_text(run(UV, "export", "--frozen", "--no-hashes", "--no-emit-project", "--project", ROOT))
    run(UV, "venv", "--python", sys.executable, tmp_path / "venv")
    run(
        UV,
        "pip",
        "install",
        "--python",
        tmp_path / "venv",
        "--constraints",
        locked,
        f"git+{repository.as_uri()}",
    )

    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "PYTHONPATH"))
    }
    output = run(
        tmp_path / "venv/bin/subjob",
        "demo",
        cwd=tmp_path,
        env=environment | {"PREFECT_HOME": str(tmp_path / "home")},
    )
    assert all(word in output for word in ("Funnel", "GOLD", "Files written"))
    assert list(tmp_path.glob("subjob-demo/output/Customer_Report_*.json"))

    run(tmp_path / "venv/bin/python", "-c", "import pyarrow, sqlite3", cwd=tmp_path)

    page = (ROOT / "docs/how-to/run-in-a-container.md").read_text()
    image = dict(re.findall(r"^ENV (\w+)=(.*)", page.replace("=/state", f"={tmp_path}/home"), re.MULTILINE))
    image["PATH"] = str(tmp_path / "venv/bin")
    run("subjob", "init", "project", cwd=tmp_path, env=image)
    command = re.search(r"docker run --rm .* sales (run .*)", page)[1].split()
    assert "succeeded (code 0)" in run("subjob", *command, cwd=tmp_path / "project", env=image)

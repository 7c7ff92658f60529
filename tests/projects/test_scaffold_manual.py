"""The how-to page on starting a project, run as it is printed."""

import subprocess
import sys

from subjob.configuration.context_files import load_context_file
from tests.support.manual import run_page


def test_start_a_project(prefect_server, tmp_path, monkeypatch):
    run_page("how-to/start-a-project.md", tmp_path)
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    tested = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in tested.stdout, tested.stdout
    monkeypatch.setenv("WAREHOUSE_PASSWORD", "s3cret")
    assert load_context_file(tmp_path / "contexts/prod.yaml").problems == {}

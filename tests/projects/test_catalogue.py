import subprocess
import sys

from subjob.errors import UsageError
from subjob.flows import list_flow_names
from subjob.projects.catalogue import list_built_in_jobs, load_built_in_job, locate_job
from subjob.projects.scaffold import create_example_project, create_project
from tests.support.errors import raises_error

TWO_JOBS = """
import subjob
from subjob import job

@job
def first_one(): ...

@subjob.job(name="Other name")
def second(): ...
"""


def test_jobs_are_found_by_name_from_any_directory_despite_a_broken_file(tmp_path, monkeypatch):
    create_project(tmp_path, {"jobs/a.py": TWO_JOBS})
    (tmp_path / "jobs/broken.py").write_text("def (")
    monkeypatch.chdir(tmp_path / "contexts")
    locate_job("first_one")
    locate_job("load-file")
    with raises_error(UsageError, "job.not_found") as raised:
        locate_job("frist-one")
    assert "Did you mean first-one" in str(raised.value)
    assert "broken.py" in raised.value.remedy
    (tmp_path / "jobs/b.py").write_text(TWO_JOBS)
    with raises_error(UsageError, "job.duplicate_name"):
        locate_job("first-one")


def test_the_list_of_flows_agrees_with_the_flows():
    assert [definition.name for definition in list_built_in_jobs()] == list_flow_names()
    for definition in list_built_in_jobs():
        assert load_built_in_job(definition.name).description.startswith(definition.summary)


def test_listing_the_flows_imports_no_large_library(tmp_path):
    create_example_project(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "subjob", "run"]
    listed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "load-orders  Load the orders file" in listed.stdout
    imported = {line.split()[-1] for line in listed.stderr.splitlines()}
    assert not imported & {"prefect", "pydantic", "sqlalchemy", "pyarrow"}

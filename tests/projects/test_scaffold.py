import yaml

from subjob.configuration.context_files import load_context_file
from subjob.errors import UsageError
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


def test_a_project_gets_a_deployment_for_each_job(tmp_path):
    contexts = {"prod": {"var.city": "Huế: #1"}, "dev": {}}
    create_project(tmp_path, {"jobs/a/b.py": TWO_JOBS}, contexts, {"first-one": {"cron": "0 2 * * *"}})
    first, second = yaml.safe_load((tmp_path / "prefect.yaml").read_text())["deployments"]
    assert (first["entrypoint"], first["schedules"]) == ("jobs/a/b.py:first_one", [{"cron": "0 2 * * *"}])
    assert (second["name"], second["parameters"]) == ("Other name", {"context": "contexts/prod.yaml"})
    assert load_context_file(tmp_path / "contexts/prod.yaml").var == {"city": "Huế: #1"}
    assert load_context_file(tmp_path / "contexts/dev.yaml").var == {}


def test_no_file_is_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    (tmp_path / "prefect.yaml").write_text("mine")
    with raises_error(UsageError, "file.exists", path=tmp_path / "prefect.yaml"):
        create_example_project(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
    (tmp_path / "prefect.yaml").unlink()
    create_example_project(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
    with raises_error(UsageError, "project.unsafe_path"):
        create_project(tmp_path / "other", {"../escaped.py": ""})

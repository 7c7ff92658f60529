import pytest
from prefect.settings import temporary_settings


@pytest.fixture
def isolated_runs(set_keys, tmp_path, monkeypatch):
    """A Prefect server, an output directory, and a home without other tests' alerts or killed runs."""
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    with temporary_settings({"home": tmp_path / "home"}):
        yield

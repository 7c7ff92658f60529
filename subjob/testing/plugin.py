"""The pytest plugin. pytest loads it wherever Subjob is installed, so it imports nothing until it is used."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from subjob.testing.sandbox import Sandbox


@pytest.fixture
def sandbox(tmp_path: Path) -> Iterator[Sandbox]:
    """Runs jobs and steps in a temporary directory, with no Prefect server and no real context or mail."""
    from subjob.testing.sandbox import Sandbox

    with Sandbox(tmp_path) as sandbox:
        yield sandbox

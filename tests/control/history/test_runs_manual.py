"""The how-to pages for operators, run as they are printed."""

import pytest

from tests.support.manual import run_page


@pytest.mark.parametrize("page", ["find-a-failure-and-resume", "backfill-dates", "clean-up-old-runs"])
def test_the_page(page, prefect_server, tmp_path):
    run_page(f"how-to/{page}.md", tmp_path)

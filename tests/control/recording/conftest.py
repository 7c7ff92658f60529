import pytest


@pytest.fixture
def shop(sandbox):
    """A sandbox whose connection `shop` has the empty tables `facts` and `staging`."""
    for table in ("facts", "staging"):
        sandbox.add_table("shop", table, [], "id integer")
    return sandbox

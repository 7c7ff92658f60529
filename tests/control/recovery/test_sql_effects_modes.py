import pytest

from subjob import job
from subjob.control.scopes import get_current_scope
from subjob.tasks.sql import execute


@pytest.mark.parametrize(
    ("statement", "expected_mode"),
    [
        ("INSERT INTO t VALUES ('do update')", "append"),
        ("DELETE FROM t /* no WHERE */", "replace"),
        ("DELETE FROM t WHERE note = ''", "delete"),
    ],
)
def test_strings_and_comments_do_not_decide_the_write_mode(sandbox, statement, expected_mode):
    @job
    def nightly():
        execute("shop", statement)
        return [
            mode for scope in get_current_scope().children.values() for _, mode in scope.record.table_writes
        ]

    sandbox.add_table("shop", "t", [{"note": "a"}])
    assert sandbox.run(nightly).value == [expected_mode]

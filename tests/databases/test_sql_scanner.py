import pytest

from subjob.databases.engines.mysql.statements import MysqlSqlRules
from subjob.databases.engines.postgresql.statements import PostgresqlSqlRules
from subjob.databases.sql_scanner import SqlScanner


@pytest.mark.parametrize(
    ("scanner", "sql"),
    [
        (SqlScanner, "SELECT 'where', \"where\" /* where */ FROM t -- it's where\nWhere 1"),
        (MysqlSqlRules, "SELECT 'a\\' where', `where` FROM t # it's where\nWhere 1"),
        (PostgresqlSqlRules, "SELECT $a$ where $a$ /* /* */ where */ FROM t Where 1"),
    ],
)
def test_comments_and_quotes_are_not_searched(scanner, sql):
    assert [match[0] for match in scanner.iter_matches("WHERE", sql)] == ["Where"]
    assert scanner.replace_matches("WHERE", lambda _: "ON", sql) == sql.replace("Where", "ON")
    assert scanner.strip_comments_and_quotes(sql).endswith("Where 1")
    assert "where" not in scanner.strip_comments_and_quotes(sql)


def test_a_comment_marker_in_a_string_is_kept():
    assert SqlScanner.strip_comments("a = '--'/* b */AND c -- d") == "a = '--' AND c  "

import pytest

from subjob.errors import UsageError
from subjob.paths.passwords import refuse_passwords
from tests.support.errors import raises_error


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE USER ann IDENTIFIED BY 'pw-0451'",
        "alter user ann identified with caching_sha2_password by 'pw-0451'",
        'ALTER USER ann IDENTIFIED BY "pw-0451"',
        "CREATE ROLE ann LOGIN ENCRYPTED PASSWORD E'pw-0451'",
        "CREATE LOGIN ann WITH PASSWORD = N'pw-0451'",
        "SELECT 1;\nSET PASSWORD FOR 'ann'@'%' = PASSWORD('pw-0451')",
    ],
)
def test_a_password_in_sql_is_refused_as_a_parameter(statement):
    with raises_error(UsageError, "secret.in_sql") as refusal:
        refuse_passwords({"statement": statement})
    assert "pw-0451" not in str(refusal.value)
    refuse_passwords({"statement": "UPDATE users\nSET password = 'removed'; ALTER TABLE users DROP password"})

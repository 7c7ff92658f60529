"""load-ldap, on a real OpenLDAP server."""

import json
from datetime import datetime

import pytest

from subjob import rows, step
from subjob.cli.checks import check_service
from subjob.configuration.services import Service
from subjob.errors import ServiceError, TransientError, UsageError
from subjob.flows.load_ldap import load_ldap
from subjob.sources.ldap import _format_security_id
from tests.support.directory import EXTRA_PEOPLE, LIMITED, PASSWORD, PEOPLE, PHOTO, READER, ROOT, run_slapd
from tests.support.errors import assert_error, raises_error
from tests.support.servers import reserve_port


@pytest.fixture
def load(sandbox, directory):
    sandbox.add_connection("warehouse")
    sandbox.set_keys({"service.staff.url": directory.url, "service.staff.user": READER})
    sandbox.set_keys({"service.staff.password": PASSWORD})

    def load(code=0, base=PEOPLE, **options):
        result = sandbox.run(load_ldap, "staff", base, "warehouse", "staff", **options)
        assert result.code == code, result.message
        return result

    return load


def test_every_page_with_lists_bytes_and_no_passwords(sandbox, load, database):
    sandbox.add_connection("warehouse", database.url)
    assert load(filter="objectClass=person").value == EXTRA_PEOPLE + 2
    an, bo = sandbox.query("warehouse", "SELECT * FROM staff WHERE uid IN ('an', 'bo') ORDER BY uid")
    assert (an["dn"], an["cn"], an["jpegPhoto"]) == (f"uid=an,{PEOPLE}", "Nguyễn An", PHOTO)
    assert json.loads(an["mail"]) == ["an@example.com", "an.nguyen@example.com"]
    assert (bo["mail"], bo["employeeNumber"], bo["uidNumber"]) == ("bo@example.com", "007", 1001)
    assert an["objectClass"] == '["inetOrgPerson"]'
    assert "userPassword" not in an


def test_values_in_a_filter_are_escaped_and_attributes_keep_the_names_asked(sandbox, load):
    @step
    def find(unit):
        attributes = ["surname", "MAIL", "title", "createTimestamp"]
        entries = rows.from_ldap(
            "staff", PEOPLE, "(ou={unit})", attributes, values={"unit": unit}, lists=["mail"]
        )
        return [dict(row) for row in entries]

    _, bo = sandbox.run(find, "Sales (EU)").value
    assert isinstance(bo.pop("createTimestamp"), datetime)
    assert bo == {"dn": f"uid=bo,{PEOPLE}", "surname": "bo", "MAIL": '["bo@example.com"]', "title": None}
    assert sandbox.run(find, "*").value == sandbox.run(find, "x)(uid=*").value == []


def test_members_go_to_a_child_table(sandbox, load):
    load(
        base=f"cn=sales,{ROOT}", scope="base", attributes=["cn", "member"], child_tables={"member": "members"}
    )
    assert [row["value"] for row in sandbox.table("warehouse", "members")] == [
        f"uid={uid},{PEOPLE}" for uid in ("an", "bo")
    ]


def test_a_result_that_may_be_short_is_never_a_success(sandbox, load):
    error = load(11, attributes=["mial"]).error
    assert_error(error, "ldap.unknown_attribute", column="mial")
    assert "Did you mean mail" in error.remedy
    assert_error(
        load(11, filter="(objectKlass=person)").error, "ldap.unknown_attribute", column="objectKlass"
    )
    assert_error(load(11, filter="((cn=a)").error, "ldap.invalid_search")
    assert_error(load(12, base=f"ou=nobody,{ROOT}").error, "ldap.base_not_found")
    sandbox.set_keys({"service.staff.user": LIMITED})
    assert_error(load(13).error, "ldap.limit_exceeded", status=4)
    # This load can create the table, so none of the failed ones did.
    assert "/ou=north" in load(2, base=f"ou=branches,{ROOT}").message


def check_directory(url, **keys):
    return check_service(Service(name="staff", url=url, **{"user": READER, "password": PASSWORD} | keys))


def test_tls_is_verified(directory, monkeypatch):
    for url in (directory.url, directory.tls_url):
        assert "accepts the login" in check_directory(url)
        with raises_error(ServiceError, "tls.certificate_untrusted", service="staff"):
            check_directory(url.replace("127.0.0.1", "localhost"))
    monkeypatch.delenv("SSL_CERT_FILE")
    for url in (directory.url, directory.tls_url):
        with raises_error(ServiceError, "tls.certificate_untrusted", service="staff"):
            check_directory(url)


def test_a_server_without_tls_gets_the_password_only_on_this_machine_or_when_told(tmp_path, monkeypatch):
    with run_slapd(tmp_path, tls=False) as plain:
        assert check_directory(plain.url)
        monkeypatch.setattr("subjob.services.directory.LOOPBACK_HOSTS", ())
        with raises_error(ServiceError, "ldap.starttls_unavailable"):
            check_directory(plain.url)
        assert check_directory(plain.url, starttls=False)


def test_a_wrong_login_or_address(directory):
    with raises_error(ServiceError, "service.login_refused") as raised:
        check_directory(directory.url, password="wrong")
    assert "invalidCredentials" in str(raised.value)
    with raises_error(UsageError, "context.key_missing", parameter="service.staff.password"):
        check_directory(directory.url, password=None)
    with raises_error(TransientError, "service.unreachable"):
        check_directory(f"ldap://127.0.0.1:{reserve_port()}")


def test_a_security_id_of_active_directory():
    assert _format_security_id(bytes.fromhex("01020000000000052000000020020000")) == "S-1-5-32-544"

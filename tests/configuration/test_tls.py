"""Each TLS client accepts a private CA, and nothing else. The LDAP client is tested in test_directory.py."""

import ssl
from urllib.parse import urlsplit

import pytest

from subjob.cli.checks import check_service
from subjob.configuration.settings import MailSettings
from subjob.configuration.tls import create_tls_context
from subjob.errors import ServiceError, UsageError
from subjob.services.mail import check_login
from subjob.stores.base import StoreLogin
from subjob.stores.s3 import S3Store
from tests.support.certificates import create_private_ca
from tests.support.errors import raises_error
from tests.support.mail import run_smtp_server
from tests.support.web import MockReply, run_web_server


def connect_https(tls):
    with run_web_server(tls) as server:
        server.handle = lambda request: {}
        check_service(server.service())


def connect_s3(tls):
    with run_web_server(tls) as server:
        server.handle = lambda request: MockReply(status=204)
        login = StoreLogin("store", "key-id", "key-secret", endpoint=server.url, region="us-east-1")
        S3Store(urlsplit("s3://bucket"), login).delete("a.csv")


def connect_smtps(tls):
    with run_smtp_server(ssl_context=tls) as mailbox:
        check_login(MailSettings(**mailbox.keys | {"smtp_security": "ssl"}))


def connect_starttls(tls):
    with run_smtp_server(tls_context=tls) as mailbox:
        check_login(MailSettings(**mailbox.keys | {"smtp_security": "starttls"}))


@pytest.mark.parametrize("connect", [connect_https, connect_s3, connect_smtps, connect_starttls])
def test_a_private_ca_is_trusted_and_the_chain_and_host_are_verified(connect, tmp_path, monkeypatch):
    authority = create_private_ca()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def create_server_context(issuer, host):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issuer.issue_cert(host).configure_cert(context)
        return context

    connect(create_server_context(authority, "127.0.0.1"))
    for issuer, host in ((create_private_ca(), "127.0.0.1"), (authority, "other.example.com")):
        error_id = "service.unreachable" if connect is connect_s3 else "tls.certificate_untrusted"
        with raises_error(ServiceError, error_id) as raised:
            connect(create_server_context(issuer, host))
        assert "certificate" in raised.value.cause


def test_a_mistyped_ssl_cert_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pme"))
    with raises_error(UsageError, "tls.ca_file_not_found", path=tmp_path / "ca.pme"):
        create_tls_context()

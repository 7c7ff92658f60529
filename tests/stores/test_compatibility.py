"""Servers that differ from Amazon's S3 and from a default OpenSSH."""

import http.client
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest

from subjob.errors import ServiceError, TransientError
from subjob.stores.base import StoreLogin
from subjob.stores.s3 import S3Store
from subjob.stores.sftp import SftpStore
from tests.support.errors import raises_error
from tests.support.stores import ACCESS_KEY, generate_key_pair, run_sshd


@contextmanager
def run_s3_proxy(s3, intercept):
    """Yield the endpoint of a proxy. `intercept` may edit a request's headers, or return an error for it."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if error := intercept(self.command, self.headers):
                status, code = error
                content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
                headers = [("Content-Length", len(content))]
            else:
                with closing(http.client.HTTPConnection("127.0.0.1", s3.port)) as connection:
                    connection.request(self.command, self.path, body, dict(self.headers))
                    response = connection.getresponse()
                    status, headers, content = response.status, response.getheaders(), response.read()
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def open_bucket(bucket, endpoint):
    return S3Store(urlsplit(bucket.url), StoreLogin(**ACCESS_KEY, endpoint=endpoint))


@pytest.fixture
def local_file(tmp_path):
    (path := tmp_path / "local.csv").write_text("new")
    return path


def reject_condition(method, headers):
    return (501, "NotImplemented") if "If-None-Match" in headers else None


def reject_condition_as_bad_request(method, headers):
    return (400, "NotImplemented") if "If-None-Match" in headers else None


def ignore_condition(method, headers):
    del headers["If-None-Match"]


def reject_checksums(method, headers):
    has_checksum = any("checksum" in name.lower() or name.lower() == "x-amz-trailer" for name in headers)
    return (403, "SignatureDoesNotMatch") if has_checksum else None


@pytest.mark.parametrize(
    "intercept", [reject_condition, reject_condition_as_bad_request, ignore_condition, reject_checksums]
)
def test_a_compatible_store_gets_new_files_and_keeps_existing_ones(s3, bucket, local_file, intercept):
    bucket.put("kept.csv", "old")
    bucket.put("replaced.csv", "old")
    with run_s3_proxy(s3, intercept) as endpoint:
        store = open_bucket(bucket, endpoint)
        store.upload(local_file, "first.csv", overwrite=False)
        store.upload(local_file, "second.csv", overwrite=False)
        store.upload(local_file, "replaced.csv", overwrite=True)
        store.rename("second.csv", "moved.csv", overwrite=False)
        with pytest.raises(FileExistsError):
            store.upload(local_file, "kept.csv", overwrite=False)
        with local_file.open("wb") as file:
            store.download("kept.csv", file)
    assert local_file.read_text() == "old"
    assert bucket.read_files() == {"kept.csv": b"old"} | dict.fromkeys(
        ["first.csv", "moved.csv", "replaced.csv"], b"new"
    )


def test_an_endpoint_from_the_environment_gets_no_checksums(s3, bucket, local_file, monkeypatch):
    with run_s3_proxy(s3, reject_checksums) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        open_bucket(bucket, None).upload(local_file, "a.csv", overwrite=True)
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
        with raises_error(ServiceError, "service.access_denied") as raised:
            open_bucket(bucket, None).upload(local_file, "b.csv", overwrite=True)
        raised.match("SignatureDoesNotMatch")
    assert bucket.read_files() == {"a.csv": b"new"}


@pytest.mark.parametrize("error", [(412, "PreconditionFailed"), (501, "NotImplemented")])
def test_a_file_that_appears_during_the_upload_is_kept(s3, bucket, local_file, error):
    def write_first(method, headers):
        if "If-None-Match" in headers:
            bucket.put("a.csv", "other")
            return error
        return None

    with run_s3_proxy(s3, write_first) as endpoint, pytest.raises(FileExistsError):
        open_bucket(bucket, endpoint).upload(local_file, "a.csv", overwrite=False)
    assert bucket.read_files() == {"a.csv": b"other"}


def test_an_operation_that_the_store_lacks_is_not_transient(s3, bucket, local_file):
    def reject_writes(method, headers):
        return (501, "NotImplemented") if method == "PUT" else None

    with (
        run_s3_proxy(s3, reject_writes) as endpoint,
        raises_error(ServiceError, "service.request_refused") as raised,
    ):
        open_bucket(bucket, endpoint).upload(local_file, "a.csv", overwrite=False)
    assert type(raised.value) is ServiceError


@pytest.fixture(scope="module")
def host_keys(tmp_path_factory):
    """The path and the fingerprint of a key of each type."""
    directory = tmp_path_factory.mktemp("host_keys")
    return {
        name: (directory / name, generate_key_pair(directory / name, key_type=name))
        for name in ("rsa", "ecdsa")
    }


def list_home(server, host_key):
    login = StoreLogin(**server.keys | {"host_key": host_key})
    with closing(SftpStore(urlsplit(f"sftp://127.0.0.1:{server.port}"), login)) as store:
        return store.list_entries("~")


def test_the_fingerprint_of_any_host_key_of_the_server_matches(host_keys, tmp_path):
    with run_sshd(extra_config="\n".join(f"HostKey {path}" for path, _ in host_keys.values())) as server:
        fingerprints = [server.keys["host_key"], host_keys["ecdsa"][1], host_keys["rsa"][1]]
        assert [list_home(server, fingerprint) for fingerprint in fingerprints] == [{}, {}, {}]
        with raises_error(ServiceError, "ssh.host_key_mismatch") as raised:
            list_home(server, generate_key_pair(tmp_path / "other"))
        assert all(fingerprint in raised.value.cause for fingerprint in fingerprints)


def test_known_hosts_may_first_list_a_key_type_that_the_server_lacks(host_keys, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    with run_sshd(extra_config=f"HostKey {host_keys['rsa'][0]}") as server:
        public_keys = (host_keys[name][0].with_suffix(".pub").read_text() for name in ("ecdsa", "rsa"))
        lines = (f"[127.0.0.1]:{server.port} {public_key}" for public_key in public_keys)
        (tmp_path / ".ssh/known_hosts").write_text("".join(lines))
        assert list_home(server, None) == {}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("HostKeyAlgorithms ssh-rsa", "host key"),
        ("KexAlgorithms diffie-hellman-group14-sha1", "kex algorithm"),
    ],
)
def test_a_server_with_only_sha_1_is_reported_as_incompatible(host_keys, setting, expected):
    path, fingerprint = host_keys["rsa"]
    with (
        run_sshd(extra_config=f"HostKey {path}\n{setting}") as server,
        raises_error(ServiceError, "ssh.no_common_algorithm") as raised,
    ):
        list_home(server, fingerprint)
    assert f"no acceptable {expected}" in raised.value.cause
    assert "SHA-1" in raised.value.cause
    assert not isinstance(raised.value, TransientError)

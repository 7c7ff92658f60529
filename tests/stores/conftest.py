import os
import secrets

import pytest

from tests.support.stores import run_s3_server, run_sshd


@pytest.fixture(scope="module", autouse=True)
def _isolate_credentials(tmp_path_factory):
    """No test may use a real login, or ask a cloud's metadata service for one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "SSH_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr("subjob.stores.session.RETRY_DELAYS", (0, 0))
        yield


@pytest.fixture(scope="module")
def sftp_server():
    with run_sshd() as server:
        yield server


@pytest.fixture(scope="module")
def s3():
    with run_s3_server() as server:
        yield server


class RemoteDirectory:
    """An empty remote directory. Its methods go through none of the product's code."""

    def __init__(self, url, keys):
        self.url = url
        self.keys = {f"service.store.{name}": value for name, value in (keys | {"url": url}).items()}


class SftpDirectory(RemoteDirectory):
    def __init__(self, server, path, port=None):
        super().__init__(f"sftp://127.0.0.1:{port or server.port}{path}", server.keys)
        self.path = path

    def put(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def read_files(self):
        paths = (path for path in self.path.rglob("*") if path.is_file())
        return {str(path.relative_to(self.path)): path.read_bytes() for path in paths}


class Bucket(RemoteDirectory):
    def __init__(self, server):
        self.name, self._client = f"bucket-{secrets.token_hex(4)}", server.client
        self._client.create_bucket(Bucket=self.name)
        super().__init__(f"s3://{self.name}", server.keys)

    def put(self, name, content):
        self._client.put_object(Bucket=self.name, Key=name, Body=content)

    def read_files(self):
        names = [
            s3_object["Key"]
            for s3_object in self._client.list_objects_v2(Bucket=self.name).get("Contents", [])
        ]
        return {name: self._client.get_object(Bucket=self.name, Key=name)["Body"].read() for name in names}


@pytest.fixture
def sftp_directory(sftp_server, tmp_path_factory):
    return SftpDirectory(sftp_server, tmp_path_factory.mktemp("remote"))


@pytest.fixture
def bucket(s3):
    return Bucket(s3)


@pytest.fixture(params=["sftp_directory", "bucket"])
def remote(request):
    return request.getfixturevalue(request.param)

"""An SFTP server (OpenSSH) and a stand-in for S3 (moto), both on loopback."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from tests.support.programs import find_program
from tests.support.servers import reserve_port, run_process

PASSPHRASE = "key-s3cret-phrase"
ACCESS_KEY = {"user": "test-key-id", "password": "test/s3cret+key", "region": "us-east-1"}


def generate_key_pair(path, passphrase="", key_type="ed25519"):
    """Return the fingerprint of the new key."""
    keygen = find_program("ssh-keygen")
    subprocess.run([keygen, "-q", "-t", key_type, "-a", "1", "-N", passphrase, "-f", path], check=True)
    return subprocess.check_output([keygen, "-lf", f"{path}.pub"], text=True).split()[1]


def _is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def run_sshd(sftp_options="", extra_config=""):
    """It lets the current user in, only for SFTP, and only with the keys that it makes."""
    with tempfile.TemporaryDirectory() as name:
        directory, port = Path(name), reserve_port()
        host_key = generate_key_pair(directory / "host")
        generate_key_pair(directory / "user")
        generate_key_pair(directory / "locked", PASSPHRASE)
        (directory / "home").mkdir()
        (directory / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nPidFile none\n"
            f"AuthorizedKeysFile {directory}/user.pub {directory}/locked.pub\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"
            f"Subsystem sftp internal-sftp\nForceCommand internal-sftp -d {directory}/home {sftp_options}\n"
            f"{extra_config}\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # Debian's service would make it
        command = [find_program("sshd"), "-D", "-e", "-f", directory / "config"]
        with run_process(command, directory / "log", lambda: _is_listening(port)):
            keys = {"user": getpass.getuser(), "key_file": str(directory / "user"), "host_key": host_key}
            yield SimpleNamespace(port=port, directory=directory, keys=keys)


@contextmanager
def run_s3_server():
    import boto3
    from moto.server import ThreadedMotoServer

    port = reserve_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        keys = ACCESS_KEY | {"endpoint": f"http://127.0.0.1:{port}"}
        client = boto3.client(
            "s3",
            endpoint_url=keys["endpoint"],
            aws_access_key_id=keys["user"],
            aws_secret_access_key=keys["password"],
            region_name=keys["region"],
        )
        yield SimpleNamespace(port=port, keys=keys, client=client)
    finally:
        server.stop()

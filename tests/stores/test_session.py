"""Remote files through the library, on a real sshd and on a stand-in for S3."""

import pickle
import time
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from subjob.configuration.keys import apply_keys
from subjob.configuration.settings import Settings
from subjob.errors import InputError, ServiceError, TransientError, UsageError
from subjob.files import file_state, read, wait_until_file_stable, write, write_atomically
from subjob.files.listing import glob_files
from subjob.files.transfers import copy_file, move_file
from subjob.paths import as_path
from subjob.paths.passwords import contains_secret
from subjob.services.file_stores import check_store, use_stores
from subjob.stores import session
from tests.support.errors import raises_error
from tests.support.relay import start_relay
from tests.support.stores import PASSPHRASE, generate_key_pair, run_sshd

TABLE = pa.table({"id": [1, 2], "name": ["Zoé", "An"]})


def use_login(remote, **overrides):
    keys = remote.keys | {f"service.store.{name}": str(value) for name, value in overrides.items()}
    return use_stores(apply_keys(Settings(), {key: value for key, value in keys.items() if value}))


def test_an_address_survives_path_which_collapses_its_slashes():
    path = as_path(Path("sftp://ann@host:2222/in/a b#1?.csv"))
    assert str(path) == "sftp://ann@host:2222/in/a b#1?.csv"
    assert str(path.parent / "b.csv") == "sftp://ann@host:2222/in/b.csv"
    assert pickle.loads(pickle.dumps(path)) == path == as_path(str(path))
    assert type(as_path("in/s3/a.csv")) is type(Path())
    with raises_error(UsageError, "path.unsupported_scheme"):
        as_path("in/s3:/a.csv")
    for use in (lambda: open(path), lambda: path.write_text("x"), path.touch):  # noqa: PTH123, SIM115
        with raises_error(UsageError, "path.not_local"):
            use()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("sftp://ann:pw@host/a.csv", True),
        (Path("sftp://ann:pw@host/a.csv"), True),
        (["a.csv", "s3://KEY:ab/cd+e@bucket/a.csv"], True),
        ("sftp://ann@corp.example:pw@host/a.csv", True),
        ("sftp://ann@host:22/mail/ann@example.com.csv", False),
        ("sftp://[::1]:22/a@b", False),
        ("s3://bucket/10:30@x.csv", False),
    ],
)
def test_a_password_in_an_address_is_noticed(value, expected):
    assert contains_secret(value) == expected


def test_every_format_is_written_and_read_back(remote):
    names = ["a b#1%20?.csv", "a.csv.gz", "a.xlsx", "a.parquet", "a.json", "a.jsonl", "a.xml", "a.pos"]
    with use_login(remote):
        for name in names:
            write(f"{remote.url}/new/folder/{name}", TABLE)
            reader = read(Path(f"{remote.url}/new/folder/{name}"))
            assert reader.place.startswith(f"{remote.url}/new/folder/{name}")
            assert reader.read_all()[0].to_pylist() == TABLE.to_pylist()
    assert set(remote.read_files()) == {f"new/folder/{name}" for name in [*names, "a.pos.schema.yaml"]}


def test_patterns_match_as_they_do_on_a_disk(remote, tmp_path):
    for name in [
        "a.csv",
        "b [1].csv",
        ".hidden.csv",
        "c.txt",
        "x/d.csv",
        "x/y/e.csv",
        "x/x/f.csv",
        ".h/g.csv",
    ]:
        remote.put(name, "id\n")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    patterns = [
        "*.csv",
        "**/*.csv",
        "*/*.csv",
        "**/x/*",
        "x/**",
        "[ab]*",
        "b [1].csv",
        ".*",
        "no/*",
        "x/?/e.csv",
    ]
    with use_login(remote):
        for pattern in patterns:
            actual = [str(path) for path in glob_files(as_path(f"{remote.url}/{pattern}"))]
            local = glob_files(tmp_path / pattern)
            assert actual == [f"{remote.url}/{path.relative_to(tmp_path)}" for path in local], pattern
        with raises_error(InputError, "file.not_found", path=f"{remote.url}/no.csv"):
            read(f"{remote.url}/no.csv")


def test_a_file_is_replaced_atomically(remote):
    remote.put("a.csv", "old")
    with use_login(remote):
        with pytest.raises(ZeroDivisionError), write_atomically(f"{remote.url}/a.csv") as path:
            path.write_text("half")
            raise ZeroDivisionError
        with (
            raises_error(InputError, "file.unwritable") as raised,
            write_atomically(f"{remote.url}/a.csv", False) as path,
        ):
            path.write_text("new")
        raised.match("exists")
        assert as_path(f"{remote.url}/a.csv").read_text() == "old"
        with write_atomically(f"{remote.url}/a.csv") as path:
            path.write_text("new")
        assert as_path(f"{remote.url}/a.csv").read_text() == "new"
    assert remote.read_files() == {"a.csv": b"new"}


def test_a_file_moves_between_stores(sftp_directory, bucket, tmp_path):
    sftp_directory.put("a.csv.gz", "not unpacked")
    keys = sftp_directory.keys | {key.replace("store", "lake"): value for key, value in bucket.keys.items()}
    paths = [f"{sftp_directory.url}/a.csv.gz", f"{bucket.url}/b", f"{bucket.url}/x/c", tmp_path / "d"]
    with use_stores(apply_keys(Settings(), keys)):
        for source, target in zip(paths, paths[1:], strict=False):  # noqa: RUF007
            move_file(as_path(source), as_path(target))
    assert (sftp_directory.read_files(), bucket.read_files(), (tmp_path / "d").read_text()) == (
        {},
        {},
        "not unpacked",
    )


def test_a_move_onto_the_same_file_by_another_name_loses_nothing(sftp_directory):
    sftp_directory.put("a.csv", "data")
    with use_login(sftp_directory), raises_error(TransientError, "file.changed"):
        move_file(sftp_directory.path / "a.csv", as_path(f"{sftp_directory.url}/a.csv"), overwrite=True)
    assert sftp_directory.read_files() == {"a.csv": b"data"}


def test_a_growing_file_is_waited_for_whatever_its_time_says(sftp_directory, monkeypatch):
    sftp_directory.put("a.csv", "id\n1\n")
    rest = ["id\n1\n2\n3\n", "id\n1\n2\n"]
    clock = SimpleNamespace(
        **vars(time) | {"sleep": lambda _: rest and sftp_directory.put("a.csv", rest.pop())}
    )
    monkeypatch.setattr(file_state, "time", clock)
    with use_login(sftp_directory):
        assert wait_until_file_stable(f"{sftp_directory.url}/a.csv", 3600).size == len("id\n1\n2\n3\n")


def test_host_keys_are_verified(sftp_directory, sftp_server, tmp_path, monkeypatch):
    sftp_directory.put("a.csv", "data")
    path, other = as_path(f"{sftp_directory.url}/a.csv"), generate_key_pair(tmp_path / "other")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    server_key, wrong = (
        (directory / name).read_text()
        for directory, name in [(sftp_server.directory, "host.pub"), (tmp_path, "other.pub")]
    )
    host = f"[127.0.0.1]:{sftp_server.port}"
    for host_key, known_hosts, error_id, setting in [
        ("", "", "ssh.host_key_unknown", "known_hosts"),
        (other, f"{host} {server_key}", "ssh.host_key_mismatch", "service.store.host_key"),
        ("", f"{host} {wrong}", "ssh.host_key_mismatch", "known_hosts"),
        ("", f"{host} {server_key}@revoked * {server_key}", "ssh.host_key_unknown", "known_hosts"),
    ]:
        (tmp_path / ".ssh/known_hosts").write_text(known_hosts)
        with use_login(sftp_directory, host_key=host_key), raises_error(ServiceError, error_id) as raised:
            path.read_text()
        assert sftp_server.keys["host_key"] in raised.value.cause
        assert setting in raised.value.remedy


def test_the_standard_ssh_settings_need_no_service(sftp_server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    public, keys = (sftp_server.directory / "host.pub").read_text(), sftp_server.keys
    known = f"@cert-authority *.example.com {public}[127.0.0.1]:{sftp_server.port} {public}"
    (tmp_path / ".ssh/known_hosts").write_text(known)
    (tmp_path / ".ssh/config").write_text(
        f"Host 127.0.0.1\nPort {sftp_server.port}\nUser {keys['user']}\nIdentityFile {keys['key_file']}\n"
    )
    with use_stores(Settings()):
        write("sftp://127.0.0.1/~/out/a.csv", TABLE)
    assert (sftp_server.directory / "home/out/a.csv").read_text().splitlines() == ["id,name", "1,Zoé", "2,An"]


def test_the_standard_aws_settings_need_no_service(bucket, s3, monkeypatch):
    names = {"ACCESS_KEY_ID": "user", "SECRET_ACCESS_KEY": "password", "ENDPOINT_URL": "endpoint"}
    for name, key in (names | {"DEFAULT_REGION": "region"}).items():
        monkeypatch.setenv(f"AWS_{name}", s3.keys[key])
    with use_stores(Settings()):
        write(f"{bucket.url}/a.csv", TABLE)
    assert list(bucket.read_files()) == ["a.csv"]


def test_logins(sftp_directory, sftp_server, tmp_path):
    directory, locked = as_path(sftp_directory.url), sftp_server.directory / "locked"
    with use_login(sftp_directory, key_file=locked, password=PASSPHRASE):
        assert directory.is_dir()
    generate_key_pair(tmp_path / "other")
    for overrides in ({"key_file": locked, "password": "wrong"}, {"key_file": tmp_path / "other"}):
        with use_login(sftp_directory, **overrides), raises_error(ServiceError, "service.login_refused"):
            directory.is_dir()
    with use_login(sftp_directory), raises_error(ServiceError, "ssh.host_key_unknown"):
        as_path(f"{sftp_directory.url}-other/a.csv").is_file()  # the service is only for its own directory


def test_context_check_lists_the_directory(remote):
    remote.put("a.csv", "")
    assert "holds 1 files" in check_store(apply_keys(Settings(), remote.keys).service("store"))


def test_a_server_without_openssh_s_rename_still_replaces_a_file(sftp_directory):
    sftp_directory.put("a.csv", "old")
    with run_sshd("-P posix-rename") as server:
        remote = type(sftp_directory)(server, sftp_directory.path)
        with use_login(remote), write_atomically(f"{remote.url}/a.csv") as path:
            path.write_text("new")
    assert sftp_directory.read_files() == {"a.csv": b"new"}


@pytest.mark.parametrize("mode", ["down", "frozen"])
def test_a_transient_failure_is_retried_and_a_persistent_one_is_never_an_empty_listing(
    remote, sftp_server, s3, mode, monkeypatch, tmp_path
):
    remote.put("a.csv", "data")
    is_s3 = remote.url.startswith("s3")
    with start_relay((s3 if is_s3 else sftp_server).port) as relay:
        overrides = {"endpoint": f"http://127.0.0.1:{relay.port}"} if is_s3 else {}
        if not is_s3:
            remote = type(remote)(sftp_server, remote.path, relay.port)
        with use_login(remote, **overrides):
            assert as_path(f"{remote.url}/a.csv").is_file()
            relay.mode = "down"
            monkeypatch.setattr(session, "sleep", lambda _: setattr(relay, "mode", "up"))
            copy_file(as_path(f"{remote.url}/a.csv"), tmp_path / "a.csv")
            assert (relay.mode, (tmp_path / "a.csv").read_text()) == ("up", "data")
        relay.mode = mode
        monkeypatch.setattr(session, "RETRY_DELAYS", ())
        with use_login(remote, **overrides, timeout=0.3), pytest.raises(TransientError):
            glob_files(as_path(f"{remote.url}/*.csv"))

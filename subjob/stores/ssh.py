"""Connecting to an SSH server whose host key is known. The service's keys come before ~/.ssh/config."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, override
from urllib.parse import SplitResult, unquote

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from paramiko.ssh_exception import IncompatiblePeer

from subjob.errors import ServiceError, TransientError, UsageError
from subjob.stores.base import StoreLogin

_KNOWN_HOSTS = {
    "userknownhostsfile": "~/.ssh/known_hosts",
    "globalknownhostsfile": "/etc/ssh/ssh_known_hosts",
}
_RSA_ALGORITHMS = ("rsa-sha2-512", "rsa-sha2-256")


class _UntrustedKeyError(Exception):
    """The server's key is not a trusted one, but it may also have a trusted key of another type."""

    def __init__(self, key: paramiko.PKey, trust_source: str) -> None:
        self.key, self.trust_source = key, trust_source


class _AlgorithmError(ServiceError):
    """The server and paramiko have no algorithm in common."""


def connect(address: SplitResult, login: StoreLogin, timeout: float) -> paramiko.SSHClient:
    """A server shows one host key in each handshake, so its key types are tried in turn, before any login."""
    name, mismatches = f"sftp://{address.netloc}", list[_UntrustedKeyError]()
    while True:
        untrusted_keys = [mismatch.key for mismatch in mismatches]
        try:
            return _connect_once(address, login, timeout, untrusted_keys)
        except _UntrustedKeyError as mismatch:
            if mismatch.key.get_name() in _list_algorithms(untrusted_keys):  # it ignored the negotiation
                raise _build_host_key_error(name, untrusted_keys, mismatch.trust_source) from None
            mismatches.append(mismatch)
        except _AlgorithmError:
            if not mismatches:
                raise
            raise _build_host_key_error(name, untrusted_keys, mismatches[0].trust_source) from None


def _list_algorithms(keys: Sequence[paramiko.PKey]) -> list[str]:
    names = [key.get_name() for key in keys]
    return [*names, *(_RSA_ALGORITHMS if "ssh-rsa" in names else ())]


def _connect_once(
    address: SplitResult, login: StoreLogin, timeout: float, untrusted_keys: Sequence[paramiko.PKey]
) -> paramiko.SSHClient:
    config, name = _read_ssh_config(address.hostname or ""), f"sftp://{address.netloc}"
    if config.get("proxyjump", "none") != "none" or config.get("proxycommand"):
        raise UsageError(
            f"~/.ssh/config reaches {name} through a proxy, which is not supported.",
            "Open a tunnel with `ssh -L`, and use the tunnel's address.",
            id="ssh.proxy_unsupported",
            service=name,
        )
    if login.key_file and not Path(login.key_file).expanduser().is_file():
        raise UsageError(
            f"There is no file {login.key_file}.",
            f"Correct {login.format_key('key_file')}.",
            id="file.not_found",
            path=login.key_file,
            parameter=login.format_key("key_file"),
        )
    key_files = [login.key_file] if login.key_file else config.get("identityfile", [])
    key_paths = [Path(key_file).expanduser() for key_file in key_files]
    has_login = bool(login.key_file or login.password)  # other keys would only use up the allowed tries
    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(_FingerprintPolicy(name, login))
    if not login.host_key:
        _load_known_hosts(client, config)
    try:
        client.connect(
            config["hostname"],
            address.port or int(config.get("port", 22)),
            unquote(address.username or "") or login.user or config.get("user"),
            login.password,
            key_filename=[str(path) for path in key_paths if path.is_file()],
            allow_agent=not has_login,
            look_for_keys=not has_login,
            timeout=timeout,
            banner_timeout=timeout,
            auth_timeout=timeout,
            channel_timeout=timeout,
            disabled_algorithms={"keys": _list_algorithms(untrusted_keys)},
        )
    except (paramiko.SSHException, OSError, EOFError, ValueError, ServiceError, _UntrustedKeyError) as error:
        transport = client.get_transport()
        was_logging_in = bool(transport and transport.is_active() and transport.initial_kex_done)
        client.close()
        raise _translate_connect_error(error, name, login, was_logging_in) from None
    return client


def _translate_connect_error(
    error: Exception, name: str, login: StoreLogin, was_logging_in: bool
) -> Exception:
    if isinstance(error, ServiceError | _UntrustedKeyError):
        return error
    if isinstance(error, paramiko.BadHostKeyException):
        if error.key.get_name() != error.expected_key.get_name():
            return _UntrustedKeyError(error.key, "known_hosts")
        return _build_host_key_error(name, [error.key], "known_hosts")
    if isinstance(error, IncompatiblePeer):
        return _AlgorithmError(
            f"{name} offers no SSH algorithm that Subjob supports: {error}. "
            "Signatures and key exchanges with SHA-1 (ssh-rsa, ssh-dss, diffie-hellman-*-sha1) are insecure.",
            "Ask the server's owner to enable current algorithms, such as the host key algorithm "
            "rsa-sha2-256 or ssh-ed25519, the key exchange ecdh-sha2-nistp256 and the cipher aes256-ctr.",
            id="ssh.no_common_algorithm",
            service=name,
        )
    if was_logging_in and "timeout" not in str(error):
        return ServiceError(
            f"{name} refuses the login.",
            f"Check {login.format_key('user')}, and {login.format_key('password')} "
            f"or {login.format_key('key_file')}.",
            id="service.login_refused",
            service=name,
        )
    return TransientError(
        f"{name} can't be reached: {str(error) or 'it closed the connection'}.",
        "Check the host and the port, and that the server is up.",
        id="service.unreachable",
        service=name,
    )


def _read_ssh_config(host: str) -> dict[str, Any]:
    path = Path("~/.ssh/config").expanduser()
    try:
        config = paramiko.SSHConfig.from_path(str(path)) if path.is_file() else paramiko.SSHConfig()
        return config.lookup(host)
    except (paramiko.SSHException, OSError, UnicodeError) as error:
        raise UsageError(
            f"{path} can't be read: {error}.", "Correct it.", id="ssh.invalid_config", path=path
        ) from None


def _load_known_hosts(client: paramiko.SSHClient, config: dict[str, Any]) -> None:
    """paramiko's own loader fails on a line with a marker, such as @cert-authority."""
    lines: list[list[str]] = []
    for name in " ".join(config.get(key, default) for key, default in _KNOWN_HOSTS.items()).split():
        with suppress(OSError):
            lines += map(str.split, Path(name).expanduser().read_text(errors="replace").splitlines())
    revoked = {word for words in lines if words[:1] == ["@revoked"] for word in words[3:4]}
    for words in lines:
        if len(words) >= 3 and words[0][0] not in "#@" and words[2] not in revoked:
            with suppress(paramiko.SSHException, InvalidHostKey, ValueError):
                if entry := HostKeyEntry.from_line(" ".join(words)):
                    for host in entry.hostnames:
                        client.get_host_keys().add(host, entry.key.get_name(), entry.key)


class _FingerprintPolicy(paramiko.MissingHostKeyPolicy):
    """Accepts a key that is not in known_hosts only if the service lists its fingerprint."""

    def __init__(self, name: str, login: StoreLogin) -> None:
        self._name, self._login = name, login

    @override
    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        setting = self._login.format_key("host_key")
        if not self._login.host_key:
            raise ServiceError(
                f"The host key of {self._name} is not known. It shows the {key.algorithm_name} key "
                f"{key.fingerprint}.",
                f"Ask the server's owner if that is right. Then set {self._login.format_key('url')} to "
                f"{self._name} and {setting} to that fingerprint, or add the key to ~/.ssh/known_hosts.",
                id="ssh.host_key_unknown",
                service=self._name,
            )
        if key.fingerprint not in self._login.host_key.replace(",", " ").split():
            raise _UntrustedKeyError(key, setting)


def _build_host_key_error(name: str, keys: Sequence[paramiko.PKey], trust_source: str) -> ServiceError:
    fingerprints = " or ".join(f"{key.fingerprint} ({key.algorithm_name})" for key in keys)
    return ServiceError(
        f"{name} shows the host key {fingerprints}, which is not the one in {trust_source}. "
        "Another machine may be pretending to be the server.",
        f"Ask the server's owner whether its key has changed. Only if it has, correct {trust_source}.",
        id="ssh.host_key_mismatch",
        service=name,
    )

"""Which service of the context logs in to which sftp:// or s3:// address."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from urllib.parse import SplitResult, unquote

from subjob.configuration.services import Service, reveal_secret
from subjob.configuration.settings import Settings
from subjob.errors import InputError, UsageError
from subjob.stores.base import StoreLogin
from subjob.stores.session import StoreSession, split_address, use_store_session


def use_stores(settings: Settings) -> AbstractContextManager[None]:
    """In this block, remote files are reached with these settings' services."""
    return use_store_session(settings, partial(_select_login, settings))


def check_store(service: Service) -> str:
    session = StoreSession(lambda origin, key: _build_login(service))
    try:
        entries = session.list_entries(service.url.rstrip("/"))
        return f"{service.url} holds {len(entries):,} files and directories"
    except OSError as error:
        cause = f"{service.url} can't be listed: {error.strerror or error}."
        raise InputError(
            cause,
            f"Check the path in {service.format_key('url')}.",
            id="directory.unreadable",
            service=service.name,
            path=service.url,
        ) from None
    finally:
        session.close()


def _select_login(settings: Settings, origin: SplitResult, key: str) -> StoreLogin:
    """Use the service whose URL is the longest prefix of the address, or else the default login."""
    lengths = dict(_iter_matching_services(settings, origin, key))
    best = [name for name, length in lengths.items() if length == max(lengths.values())]
    if len(best) > 1:
        cause = f"The services {best[0]} and {best[1]} both have the URL of {origin.geturl()}/{key}."
        remedy = "Add a directory to their URLs, or name the user, as in sftp://USER@HOST/."
        raise UsageError(cause, remedy, id="service.ambiguous")
    return _build_login(settings.service(best[0])) if best else get_default_login(origin)


def get_default_login(origin: SplitResult) -> StoreLogin:
    """Use the user's SSH or AWS settings. The sandbox patches this function to raise an error."""
    return StoreLogin()


def _iter_matching_services(settings: Settings, origin: SplitResult, key: str) -> Iterator[tuple[str, int]]:
    """Yield each service whose URL is a prefix of the address, with the length of the URL's path."""
    for name in settings.service_names:
        url, user = (settings.keys.get(f"service.{name}.{field}", "") for field in ("url", "user"))
        if url.startswith(f"{origin.scheme}://"):
            address, directory = split_address(url.rstrip("/") + "/")
            is_same_server = (address.hostname, address.port or 22) == (origin.hostname, origin.port or 22)
            is_same_user = not user or unquote(origin.username or "") in ("", user)
            if is_same_server and is_same_user and f"{key}/".startswith(directory):
                yield name, len(directory)


def _build_login(service: Service) -> StoreLogin:
    fields = service.model_dump(
        include={"name", "user", "key_file", "host_key", "endpoint", "region", "timeout"}
    )
    return StoreLogin(
        **fields, password=reveal_secret(service.password) or None, token=reveal_secret(service.token) or None
    )

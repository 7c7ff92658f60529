"""The error for a proxy that httpx can't use."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.request import getproxies

from subjob.errors import UsageError


@contextmanager
def translate_proxy_errors() -> Iterator[None]:
    """Create httpx clients in this block. They read every proxy variable, even one that they won't use."""
    try:
        yield
    except (ImportError, ValueError) as error:
        for protocol, url in getproxies().items():
            scheme, has_scheme, _ = url.lower().partition("://")
            if protocol in ("all", "http", "https") and has_scheme and scheme not in ("http", "https"):
                variable = f"{protocol.upper()}_PROXY"
                install = ', or run `pip install "httpx[socks]"`' if isinstance(error, ImportError) else ""
                raise UsageError(
                    f"The environment variable {variable} names a {scheme} proxy, which can't be used here.",
                    f"Unset {variable} and {variable.lower()}, or set them to an HTTP proxy{install}.",
                    id="proxy.unsupported",
                    parameter=variable,
                ) from None
        raise

"""Names the cause of a failed connection. A proxy's password and signed addresses are never quoted."""

import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from desktopchat.core.errors import AppError, Unreachable

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_PROXY_VARIABLES = "HTTPS_PROXY and ALL_PROXY"


def explain_settings(error: Exception) -> AppError:
    """Why no client could be made."""
    if isinstance(error, OSError):
        return AppError("The certificates that SSL_CERT_FILE or SSL_CERT_DIR names cannot be read: check the path.")
    for kind, proxy in getproxies().items():
        scheme, separator, _ = proxy.partition("://")
        if kind in ("http", "https", "all") and separator and scheme.lower() not in _PROXY_SCHEMES:
            return AppError(
                f"The proxy in {kind.upper()}_PROXY begins with {scheme}://, which is not supported: "
                "use socks5:// or http://."
            )
    return AppError(f"The proxy's address cannot be read: check {_PROXY_VARIABLES}, and NO_PROXY.")


def explain_failure(error: Exception, endpoint: str) -> AppError:
    host = urlsplit(endpoint).hostname
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = getattr(cause, "verify_message", "") or "it could not be verified"
            return AppError(
                f"The certificate of {host} is not trusted ({reason.rstrip('.')}): check this machine's date or, if "
                "this network inspects traffic, install its certificate or name it in SSL_CERT_FILE."
            )
    outcome = "stalled" if isinstance(error, httpx2.TimeoutException) else "failed"
    if proxy := _proxy_for(endpoint):
        return Unreachable(
            f"The connection to {host} through the proxy {proxy} {outcome}: "
            f"check that the proxy is running, and its address and password in {_PROXY_VARIABLES}."
        )
    return Unreachable(f"The connection to {host} {outcome}: check that you are online and try again.")


def _proxy_for(endpoint: str) -> str:
    address, proxies = urlsplit(endpoint), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc):
        return ""
    return proxy.rpartition("@")[2].rpartition("://")[2].rstrip("/")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__

"""What a connection to another service needs: a usable URL, its credentials, a proxy and certificates."""

import base64
import re
import ssl
from functools import cache, lru_cache
from urllib.request import getproxies, proxy_bypass

import httpx
import yarl

from bridge.settings import SettingsError

HOST_LABEL = r"[A-Za-z0-9_-]{1,63}"
_HOST = rf"{HOST_LABEL}(\.{HOST_LABEL})*\.?|[0-9A-Fa-f:.]*:[0-9A-Fa-f:.]*"
# A second scheme, a second URL, or a comment that `docker run --env-file` left in the value.
_NOT_ONE_URL = r"(?i)^https?://https?:/|[\s,;]https?://|\s#"
# OpenSSL's X509_V_ERR codes: for an issuer that is not trusted, and for the checks of VERIFY_X509_STRICT.
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
_STRICT_CHECKS = range(80, 94)


def has_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
        valid_port = url.port is None or 0 < url.port <= 65535
        return bool(url.host and re.fullmatch(_HOST, url.raw_host.decode()) and valid_port)
    except (httpx.InvalidURL, ValueError):
        return False


def is_http_url(text: str) -> bool:
    return bool(re.match("(?i)https?://", text) and has_address(text) and not re.search(_NOT_ONE_URL, text))


def basic_authorization(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


@lru_cache(maxsize=128)
def without_credentials(url: httpx.URL) -> tuple[yarl.URL, str | None]:
    """The URL exactly as it is encoded, and the `Authorization` for any user and password in it."""
    authorization = basic_authorization(url.username, url.password) if url.username or url.password else None
    return yarl.URL(str(url.copy_with(userinfo=b"")), encoded=True), authorization


def configured_proxy(scheme: str, host: str) -> str | None:
    """Reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY. Returns the proxy's URL, or None to connect directly."""
    if proxy_bypass(host) or not (proxy := getproxies().get(scheme)):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"  # as curl reads it
    if not is_http_url(proxy):
        raise SettingsError(f"{scheme.upper()}_PROXY: give an HTTP proxy, as in http://host:3128")
    return proxy


def is_local(url: httpx.URL) -> bool:
    """A proxy cannot reach a service on this machine."""
    return url.host in ("127.0.0.1", "localhost", "::1")


def proxy_for(url: httpx.URL) -> str | None:
    return None if is_local(url) else configured_proxy(url.scheme, url.host)


@cache
def tls_context() -> ssl.SSLContext:
    """The shared TLS context of the process, because loading the certificates blocks for a long time."""
    return new_tls_context()


def new_tls_context() -> ssl.SSLContext:
    """httpx needs its own, because it sets a context's protocol to HTTP, which is wrong for the bus."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise SettingsError(f"SSL_CERT_FILE: cannot load its certificates: {error.strerror}") from None


def certificate_problem(error: BaseException | None) -> str | None:
    """The cause and the cure, if `error` or an error behind it is the refusal of a server's certificate."""
    while error and not hasattr(error, "verify_code"):
        error = error.__cause__ or error.__context__
    if not isinstance(error, ssl.SSLCertVerificationError):
        return None
    cause = f"its certificate was refused ({error.verify_message})"
    if error.verify_code in _UNKNOWN_ISSUER:
        return f"{cause}: if a private CA signed it, add that CA to the file named by SSL_CERT_FILE"
    if error.verify_code in _STRICT_CHECKS:
        return (
            f"{cause} by the strict checks of Python 3.13 and later: make the CA's certificate again with "
            "`-addext keyUsage=critical,keyCertSign -addext basicConstraints=critical,CA:TRUE`, "
            "and sign the server's with `authorityKeyIdentifier=keyid`"
        )
    return cause

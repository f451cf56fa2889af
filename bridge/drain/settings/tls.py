"""The certificates that the bus and the target are checked against."""

import ssl
from functools import cache

import httpx

from bridge.settings import SettingsError


@cache
def tls_context() -> ssl.SSLContext:
    """The one TLS context of the process, because loading the certificates blocks for a long time."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise SettingsError(f"SSL_CERT_FILE: cannot load its certificates: {error.strerror}") from None

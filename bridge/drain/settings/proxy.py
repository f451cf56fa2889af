"""Reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY, for the target and for the bus."""

from urllib.request import getproxies, proxy_bypass

from bridge.drain.settings.types import is_http_url
from bridge.settings import SettingsError


def configured_proxy(scheme: str, host: str) -> str | None:
    """Returns the proxy's URL, or None to connect directly."""
    if proxy_bypass(host) or not (proxy := getproxies().get(scheme)):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"  # as curl reads it
    if not is_http_url(proxy):
        raise SettingsError(f"{scheme.upper()}_PROXY: give an HTTP proxy, as in http://host:3128")
    return proxy

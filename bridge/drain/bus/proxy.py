"""Reads HTTPS_PROXY and NO_PROXY for WebSockets, because the SDK does not."""

from typing import Any
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from bridge.drain.settings.types import is_http_url
from bridge.settings import SettingsError


def websocket_proxy(namespace: str) -> dict[str, Any] | None:
    """Returns the SDK's `http_proxy` option, or None to connect directly."""
    text = getproxies().get("https")
    if not text or proxy_bypass(namespace):
        return None
    if not is_http_url(text := text if "://" in text else f"http://{text}"):
        raise SettingsError("HTTPS_PROXY: give an HTTP proxy, as in http://host:3128")
    proxy = URL(text)
    return {
        "proxy_hostname": str(proxy.origin().with_port(None)),  # the SDK appends the port
        "proxy_port": proxy.port,
        "username": proxy.user,
        "password": proxy.password or "",
    }

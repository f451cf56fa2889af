"""The bulk calls that a target offers in the `Link` header of its answers, as our queue does."""

import re
from collections.abc import Mapping

import httpx

from bridge.drain.target.status_path import status_path

_LINK = re.compile(r'<([^<>]*)>\s*;\s*rel="([^"]*)"')


def offered_path(target: httpx.URL, headers: Mapping[str, str], relation: str) -> str | None:
    """Only a path on the target's origin, so that no credential leaves it."""
    links = ", ".join(value for name, value in headers.items() if name.lower() == "link")
    return status_path(target, (link for link, name in _LINK.findall(links) if name == relation))

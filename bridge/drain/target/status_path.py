"""Where the target says to call it next. It is only ever a path, so that no credential leaves its origin."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

import httpx

_LINK = re.compile(r'<([^<>]*)>\s*;\s*rel="([^"]*)"')
_PLAIN_PATH = re.compile(r"(/[A-Za-z0-9_-]+)+")


def status_path(target: httpx.URL, given: Iterable[str | None], job_id: str | None = None) -> str | None:
    """The first of the `given` URLs that is on the target's origin, or else `job_id` below its URL."""
    for reference in filter(None, given):
        if path := _on_origin(target, reference):
            return path
    if not job_id:
        return None
    path, mark, query = target.raw_path.decode().partition("?")
    name = quote(job_id, safe="") if job_id.strip(".") else "%2E" * len(job_id)
    return f"{path.rstrip('/')}/{name}{mark}{query}"


def offered_path(target: httpx.URL, headers: Mapping[str, str], relation: str) -> str | None:
    """A bulk call that the target offers in the `Link` header of an answer, as our queue does."""
    links = ", ".join(value for name, value in headers.items() if name.lower() == "link")
    return status_path(target, (link for link, name in _LINK.findall(links) if name == relation))


def _on_origin(target: httpx.URL, reference: str) -> str | None:
    if _PLAIN_PATH.fullmatch(reference):  # joining it would take as long as a tenth of the message's work
        return reference
    try:
        url = target.join(reference)
    except (httpx.InvalidURL, ValueError):
        return None
    same = (url.scheme, url.raw_host, url.port) == (target.scheme, target.raw_host, target.port)
    return url.raw_path.decode() if same else None

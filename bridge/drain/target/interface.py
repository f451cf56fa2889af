"""What the bridge needs of a target. HTTP gives the terms: a request is POSTed and gets a Reply."""

from collections.abc import Mapping
from typing import Protocol

from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Reply
from bridge.drain.target.rate_limit import PostRateLimit, Turn


class Target(Protocol):
    rate_limit: PostRateLimit

    async def post(self, request: Request, turn: Turn | None = None) -> Reply: ...

    async def ask(self, method: str, path: str, fields: Mapping[str, str], content: bytes = b"") -> Reply:
        """Asks about jobs at a `status_path`, with the headers that `fields` gave their POST."""

"""Many requests in one POST to `BRIDGE_TARGET_BULK_URL`, each with its own key, order and reply."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import httpx
import structlog

from bridge import exact_json
from bridge.drain.domain.body import with_fields
from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Reply
from bridge.drain.target.client import TargetClient
from bridge.drain.target.rate_limit import Turn

log = structlog.get_logger()

REQUESTS_PER_POST = 100
_LARGEST_MEMBER = 64 * 1024  # so that a full POST stays well below the queue's 16 MiB

Headers = tuple[tuple[str, str], ...]


class _Member(NamedTuple):
    request: Request
    on_start: Callable[[], object]
    reply: asyncio.Future[Reply | None]


class BulkPoster:
    """Waiting requests whose headers agree share a POST. None is delayed to fill one."""

    def __init__(
        self, target: TargetClient, url: str, slots: asyncio.Semaphore, may_post: Callable[[], bool]
    ) -> None:
        self._target, self._url, self._slots = target, httpx.URL(url), slots
        self._may_post = may_post
        self._waiting: dict[Headers, deque[_Member]] = {}
        self._posts: set[asyncio.Task[None]] = set()

    async def post(self, request: Request, on_start: Callable[[], object]) -> Reply | None:
        """Calls `on_start` when its POST starts. Returns None if the request must be POSTed on its own."""
        # A message that has failed before may be what breaks a whole POST.
        if request.deliveries or request.is_signal or len(request.content) > _LARGEST_MEMBER:
            return None
        headers = tuple(self._target.headers_for(request.header_fields).items())
        waiting = self._waiting.setdefault(headers, deque())
        if len(waiting) % REQUESTS_PER_POST == 0:
            post = asyncio.create_task(self._post_waiting(headers))
            self._posts.add(post)
            post.add_done_callback(self._posts.discard)
        reply: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        waiting.append(_Member(request, on_start, reply))
        return await reply

    def close(self) -> None:
        for post in self._posts:
            post.cancel()

    async def _post_waiting(self, headers: Headers) -> None:
        async with self._slots, self._target.rate_limit.turn() as turn:
            waiting = self._waiting[headers]
            taken = [waiting.popleft() for _ in range(min(len(waiting), REQUESTS_PER_POST))]
            if not waiting:
                del self._waiting[headers]
            members = [member for member in taken if not member.reply.cancelled()]
            parts = await self._post_all(members, headers, turn)
        for member, part in zip(members, parts, strict=True):
            if not member.reply.cancelled():
                member.reply.set_result(part)

    async def _post_all(
        self, members: list[_Member], headers: Headers, turn: Turn | None
    ) -> list[Reply | None]:
        if not (members and self._may_post()):
            return [None] * len(members)
        for member in members:
            member.on_start()
        content = b'{"jobs":[%b]}' % b",".join(_as_json(member.request) for member in members)
        whole = await self._target.call(
            "POST", self._url, content, dict(headers), longest_reply=16 * 1024 * 1024, turn=turn
        )
        return _split(whole, len(members), self._target.redactor.redact)


def _as_json(request: Request) -> bytes:
    trace = {} if "traceparent" in request.own_fields else request.trace_headers
    fields = {"idempotency_key": request.key, "job_order": request.order, **trace}
    fields["correlation_id"] = request.correlation
    return with_fields(request.content, {k: v for k, v in fields.items() if k not in request.own_fields})


def _split(whole: Reply, count: int, redact: Callable[[Reply], Reply]) -> list[Reply | None]:
    if whole.status is None or whole.status >= 500 or whole.status == 429 or whole.page:
        return [whole] * count
    if whole.status >= 300:  # this status is about the POST as a whole, and not about any one request
        log.warning("bulk_refused", status=whole.status, next="sending one at a time")
        return [None] * count
    try:
        results = exact_json.loads(whole.content)["results"]
        if len(results) == count:
            return [redact(_as_if_alone(result)) for result in results]
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    return [replace(whole, status=None, error="the bulk answer lacks a result for each job")] * count


def _as_if_alone(result: Any) -> Reply:
    """In a bulk answer `code` is the HTTP status, so an error's own code has another name."""
    status = int(result.pop("code"))
    if "error_code" in result:
        result["code"] = result.pop("error_code")
    return Reply(status, exact_json.dumps(result))

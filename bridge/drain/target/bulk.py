"""Many requests in one POST to `BRIDGE_TARGET_BULK_URL`, each with its own key, order and reply."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import httpx
import orjson
import structlog

from bridge.drain.domain.body import with_fields
from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Reply
from bridge.drain.target.client import TargetClient

log = structlog.get_logger()

REQUESTS_PER_POST = 100
_LARGEST_MEMBER = 64 * 1024  # so that a full POST stays well below the queue's 16 MiB


class BulkPoster:
    """Requests that are waiting for a free slot share a POST. None is delayed to fill one."""

    def __init__(
        self, target: TargetClient, url: str, slots: asyncio.Semaphore, may_post: Callable[[], bool]
    ) -> None:
        self._target, self._url, self._slots = target, httpx.URL(url), slots
        self._may_post = may_post
        self._waiting: deque[tuple[Request, asyncio.Future[Reply | None]]] = deque()
        self._posts: set[asyncio.Task[None]] = set()

    async def post(self, request: Request) -> Reply | None:
        """Returns None if the request must be POSTed on its own."""
        # A message that has failed before may be what breaks a whole POST.
        if request.redelivered or len(request.content) > _LARGEST_MEMBER:
            return None
        if len(self._waiting) % REQUESTS_PER_POST == 0:
            post = asyncio.create_task(self._post_waiting())
            self._posts.add(post)
            post.add_done_callback(self._posts.discard)
        reply: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        return await reply

    def close(self) -> None:
        for post in self._posts:
            post.cancel()

    async def _post_waiting(self) -> None:
        async with self._slots:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), REQUESTS_PER_POST))]
            members = [(request, reply) for request, reply in taken if not reply.cancelled()]
            parts = await self._post_all([request for request, _ in members])
        for (_, reply), part in zip(members, parts, strict=True):
            if not reply.cancelled():
                reply.set_result(part)

    async def _post_all(self, requests: list[Request]) -> list[Reply | None]:
        if not (requests and self._may_post()):
            return [None] * len(requests)
        content = b'{"jobs":[%b]}' % b",".join(map(_as_member, requests))
        whole = await self._target.call("POST", self._url, content, longest_reply=16 * 1024 * 1024)
        return _split(whole, len(requests))


def _as_member(request: Request) -> bytes:
    fields = {"idempotency_key": request.key, "job_order": request.order}
    fields["correlation_id"] = request.correlation
    return with_fields(request.content, {k: v for k, v in fields.items() if k not in request.own_fields})


def _split(whole: Reply, count: int) -> list[Reply | None]:
    if whole.status is None or whole.status >= 500 or whole.status == 429 or whole.page:
        return [whole] * count
    if whole.status >= 300:  # this status is about the POST as a whole, and not about any one request
        log.warning("bulk_refused", status=whole.status, next="sending one at a time")
        return [None] * count
    try:
        results = orjson.loads(whole.content)["results"]
        if len(results) == count:
            return [Reply(int(result.pop("code")), orjson.dumps(result)) for result in results]
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    return [replace(whole, status=None, error="the bulk answer lacks a result for each job")] * count

"""Many requests in one POST, each with its own key, order and reply.

It is only ever a short cut. If a bulk POST fails as a whole, its requests are POSTed one by one, and those
POSTs show whether the target is down.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx
import structlog

from bridge import exact_json
from bridge.drain.domain.body import with_fields
from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Reply
from bridge.drain.target.client import TargetClient
from bridge.drain.target.rate_limit import Turn
from bridge.drain.target.status_path import offered_path

log = structlog.get_logger()

REQUESTS_PER_POST = 100
_LARGEST_MEMBER = 64 * 1024  # so that a full POST stays well below the queue's 16 MiB
_FIRST_REST, _LONGEST_REST = 1, 600  # seconds without bulk POSTs, which double with each failure in a row

Headers = tuple[tuple[str, str], ...]


class Unanswered(NamedTuple):
    """The request must be POSTed on its own."""

    may_have_job: bool = False


class _Member(NamedTuple):
    request: Request
    on_start: Callable[[], object]
    reply: asyncio.Future[Reply | Unanswered]


class BulkPoster:
    """Waiting requests whose headers agree share a POST. None is delayed to fill one."""

    def __init__(
        self, target: TargetClient, url: str | None, slots: asyncio.Semaphore, may_post: Callable[[], bool]
    ) -> None:
        """Without a `url` it waits for the target to offer one."""
        self._target, self._url, self._slots = target, httpx.URL(url) if url else None, slots
        self._may_post, self._clock = may_post, asyncio.get_running_loop().time
        self._waiting: dict[Headers, deque[_Member]] = {}
        self._posts: set[asyncio.Task[None]] = set()
        self._rest, self._rests_until = 0, 0.0

    @property
    def is_on(self) -> bool:
        return self._url is not None and (not self._rest or self._clock() > self._rests_until)

    def learn_from(self, reply: Reply) -> None:
        """A rate limit counts POSTs, so a bulk POST would take many requests past it."""
        if (
            self._url is None
            and reply.succeeded
            and "Link" in reply.headers
            and not self._target.rate_limit.is_set
        ):
            own = self._target.url
            if path := offered_path(own, reply.headers, "bulk"):
                self._url = own.copy_with(path=path.partition("?")[0])  # a gateway's key may be in the query
                log.info("bulk_offered")

    async def post(self, request: Request, on_start: Callable[[], object]) -> Reply | Unanswered:
        """Calls `on_start` when its POST starts."""
        if request.is_signal or len(request.content) > _LARGEST_MEMBER:
            return Unanswered()
        headers = tuple(self._target.headers_for(request.header_fields).items())
        waiting = self._waiting.setdefault(headers, deque())
        if len(waiting) % REQUESTS_PER_POST == 0:
            post = asyncio.create_task(self._post_waiting(headers))
            self._posts.add(post)
            post.add_done_callback(self._posts.discard)
        reply: asyncio.Future[Reply | Unanswered] = asyncio.get_running_loop().create_future()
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
    ) -> list[Reply | Unanswered]:
        if not (len(members) > 1 and self._url and self.is_on and self._may_post()):
            return [Unanswered()] * len(members)
        for member in members:
            member.on_start()
        content = b'{"jobs":[%b]}' % b",".join(_as_json(member.request) for member in members)
        began = self._clock()
        whole = await self._target.call(
            "POST", self._url, content, dict(headers), longest_reply=16 * 1024 * 1024, turn=turn
        )
        if replies := _split(whole, len(members)):
            self._rest = 0
            return list(map(self._target.redactor.redact, replies))
        if self.is_on:  # a path that hangs must not take up most of the time
            took = int(self._clock() - began)
            self._rest = min(2 * max(self._rest, took) or _FIRST_REST, _LONGEST_REST)
            self._rests_until = self._clock() + self._rest
            log.warning("bulk_refused", answer=whole.summary, one_at_a_time_for_seconds=self._rest)
        was_refused = not whole.sent or 300 <= (whole.status or 0) < 500
        return [Unanswered(may_have_job=not was_refused)] * len(members)


def _as_json(request: Request) -> bytes:
    trace = {} if "traceparent" in request.own_fields else request.trace_headers
    fields = {"idempotency_key": request.key, "job_order": request.order, **trace}
    fields["correlation_id"] = request.correlation
    for name in request.own_fields:
        fields.pop(name, None)
    return with_fields(request.content, exact_json.dumps(fields))


def _split(whole: Reply, count: int) -> list[Reply] | None:
    try:
        results = exact_json.loads(whole.content)["results"] if whole.succeeded else ()
        return list(map(_as_if_alone, results)) if len(results) == count else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _as_if_alone(result: Any) -> Reply:
    """In a bulk answer `code` is the HTTP status, so an error's own code has another name."""
    status = int(result.pop("code"))
    if "error_code" in result:
        result["code"] = result.pop("error_code")
    return Reply(status, exact_json.dumps(result))

"""Claims one destination's messages from the queue, as a worker claims jobs, and sends them."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import httpx
import msgspec
import structlog
from azure.servicebus.exceptions import ServiceBusError

from bridge import exact_json
from bridge.drain.bus.client import Bus
from bridge.drain.bus.sender import Sender
from bridge.drain.destinations.outgoing import Outgoing, message_for
from bridge.drain.settings import Destination
from bridge.http_session import HttpSession, NoResponse
from bridge.jobs.client.connection import CONNECT_SECONDS, READ_SECONDS, QueueError
from bridge.jobs.messages import MESSAGES_QUEUE, kind_for
from bridge.jobs.wire import MAX_JOBS

log = structlog.get_logger()

_POLL_SECONDS = 10
_SEND_SECONDS = 15
_LEASE_SECONDS = 20  # it outlasts a send, so it is never renewed; after a crash, messages wait this long
_LONGEST_PAUSE = 5
_SIGN_OFF_SECONDS = 1
_FAILURES_PER_LOG = 60


class _Claimed(msgspec.Struct):
    jobs: list[Outgoing]


_DECODER = msgspec.json.Decoder(_Claimed)


class DestinationPublisher:
    """The queue offers one message of a job at a time, so those of one claim may leave in any order."""

    def __init__(self, destination: Destination, bus: Bus) -> None:
        self._queue, self._bus = destination.queue, bus
        self._sender = Sender(bus, None, partial(message_for, destination))
        self._url = httpx.URL(f"{str(self._queue.url).rstrip('/')}/v1/work")
        self._http = HttpSession(self._url, READ_SECONDS, connect_seconds=CONNECT_SECONDS)
        self._terms = {
            "worker": f"{socket.gethostname()}:{os.getpid()}/{destination.name}"[-256:],
            "queues": [MESSAGES_QUEUE],
            "kinds": [kind_for(destination.name)],
            "lease": _LEASE_SECONDS,
        }
        self._log = log.bind(destination=destination.name)
        self._reports: dict[str, dict[str, Any]] = {}  # by job id, until the queue has heard them
        self._failures = 0  # in a row
        self._error: str | None = None  # of the latest of them

    async def run(self) -> None:
        """Sends until it is cancelled. Call `finish` afterwards."""
        while True:
            await self._send_some(wait=_POLL_SECONDS)
            if self._failures:
                with contextlib.suppress(QueueError):
                    await self._work()
                await asyncio.sleep(self._pause())

    async def send_waiting(self, stop: asyncio.Event) -> str | None:
        """Sends until none is left. Returns why it could not."""
        while not stop.is_set() and await self._send_some(wait=0):
            pass
        return self._error

    async def _send_some(self, wait: float) -> bool:
        """Returns whether any were claimed, and nothing failed."""
        try:
            claimed = await self._work(claim=MAX_JOBS, wait=wait)
        except QueueError as error:
            return self._note_failure(str(error))
        if claimed and (error_text := await self._send(claimed)):
            return self._note_failure(error_text)
        if self._failures > 1:
            self._log.info("messages_flowing")
        self._failures, self._error = 0, None
        return bool(claimed)

    async def finish(self) -> None:
        """Reports what was sent, and hands the rest back."""
        with contextlib.suppress(QueueError, TimeoutError):
            async with asyncio.timeout(_SIGN_OFF_SECONDS):
                await self._work(leaving=True)

    async def close(self) -> None:
        await asyncio.gather(self._sender.close(), self._http.close())

    async def _send(self, claimed: Sequence[Outgoing]) -> str | None:
        """Returns why some were not sent. However it ends, each has a report."""
        sent: list[Outgoing] = []
        error = None
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                await self._sender.send(claimed, sent, self._refuse)
        except Exception as cause:
            error = str(self._bus.explain(cause, "Send"))
            await self._sender.close()  # first, so that nothing more of this send follows its repeat
        finally:
            for each in sent:
                self._report(each, ok=True)
            for each in claimed:  # with `retry_after`, no failure is counted
                self._report(each, ok=False, retry_after=self._pause(), error=error)
        return error

    def _refuse(self, outgoing: Outgoing, cause: ServiceBusError) -> None:
        error = f"Service Bus refuses this message: {' '.join(str(cause).split())[:300]}"
        self._log.error("message_refused", job_id=outgoing.job_id, error=error)
        self._report(outgoing, ok=False, retry=False, error=error, error_type=type(cause).__name__)

    def _report(self, outgoing: Outgoing, **outcome: Any) -> None:
        self._reports.setdefault(
            outgoing.job_id, {"job_id": outgoing.job_id, "attempt": outgoing.attempt, **outcome}
        )

    async def _work(self, **fields: Any) -> list[Outgoing]:
        content = exact_json.dumps({**self._terms, "finished": list(self._reports.values()), **fields})
        try:
            reply = await self._http.send("POST", self._url, await self._queue.headers_async(), content)
            if reply.error:
                raise NoResponse(reply.error)
        except NoResponse as error:
            raise self._queue.unreachable(error, str(error)) from None
        claimed = self._queue.read(reply.status, reply.headers, reply.content, _DECODER.decode).jobs
        self._reports.clear()
        return claimed

    def _pause(self) -> float:
        return min(self._failures / 2, _LONGEST_PAUSE)

    def _note_failure(self, error: str) -> bool:
        # A first failure is usually a link that the broker closed for being idle.
        if self._failures % _FAILURES_PER_LOG == 1:
            self._log.error("messages_delayed", error=error)
        self._failures, self._error = self._failures + 1, error
        return False


@contextlib.asynccontextmanager
async def open_publishers(destinations: Sequence[Destination]) -> AsyncIterator[list[DestinationPublisher]]:
    async with contextlib.AsyncExitStack() as stack:
        publishers = [
            DestinationPublisher(each, await stack.enter_async_context(Bus(each.bus)))
            for each in destinations
        ]
        try:
            yield publishers
        finally:
            await asyncio.gather(*(each.finish() for each in publishers))
            await asyncio.gather(*(each.close() for each in publishers))

"""Runs the queue service on a port."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog
import uvloop
from fastapi import APIRouter

from bridge.errors import BridgeError
from bridge.queue.api.app import App, unavailable
from bridge.queue.domain.validation import Definitions
from bridge.queue.service import QueueService, open_queue
from bridge.queue.settings import QueueSettings
from bridge.queue.storage.opening import backend_of
from bridge.queue.storage.transaction import Clock
from bridge.queue.timings import USUAL_TIMINGS, Timings
from bridge.serving.access import is_loopback
from bridge.serving.listening import answering, exit_soon, listen, on_signal, url_of

_LOOK_EVERY = 0.5  # for a database that is not up yet

log = structlog.get_logger()


def run(settings: QueueSettings, host: str, port: int, definitions: Definitions, page: APIRouter) -> None:
    """Serves until SIGTERM or SIGINT. `page` holds the routes of the web page."""

    async def main() -> None:
        stop, starting = asyncio.Event(), asyncio.current_task()
        assert starting
        on_signal(starting.cancel)
        async with serving(settings, host, port, definitions, page) as (url, _):
            on_signal(stop.set)
            log.info("queue_listening", url=url, page=f"{url}/", docs=f"{url}/docs")
            gc.freeze()  # collections would otherwise take a third of a busy service's time
            gc.set_threshold(20_000)
            await stop.wait()
            exit_soon()

    with suppress(asyncio.CancelledError):
        uvloop.run(main())
    gc.unfreeze()  # or a file that the user's code keeps open would never be flushed
    log.info("queue_stopped")


@asynccontextmanager
async def serving(
    settings: QueueSettings,
    host: str,
    port: int,
    definitions: Definitions,
    page: APIRouter,
    clock: Clock | None = None,
    timings: Timings = USUAL_TIMINGS,
) -> AsyncIterator[tuple[str, QueueService]]:
    """Yields the URL and the queue. On exit, long polls end at once and other requests may finish."""
    if not settings.has_tokens and not is_loopback(host):
        raise BridgeError(
            f"listening on {host} needs tokens: "
            "set QUEUE_SUBMIT_TOKENS, QUEUE_WORKER_TOKENS or QUEUE_ADMIN_TOKENS, or SBRIDGE_OIDC_ISSUER"
        )
    with listen(host, port) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
        await _wait_for_database(settings.database_url, listener)
        url = url_of(host, listener)
        async with (
            open_queue(settings, definitions, clock, timings) as queue,
            answering(App(queue, settings, page), listener, timings.stall),
        ):
            try:
                yield url, queue
            finally:
                queue.stop_waiting()


async def _wait_for_database(url: str, listener: socket.socket) -> None:
    outage_cause = backend_of(url).outage_cause
    if cause := await asyncio.to_thread(outage_cause, url):
        log.error("database_unavailable", cause=cause)
        async with answering(unavailable, listener.dup()):
            while cause:
                await asyncio.sleep(_LOOK_EVERY)
                cause = await asyncio.to_thread(outage_cause, url)

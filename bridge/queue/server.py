"""Runs the queue service on a port."""

import asyncio
import gc
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import structlog
import uvicorn
import uvloop
from fastapi import APIRouter
from starlette.types import ASGIApp

from bridge.errors import BridgeError
from bridge.queue.api.access import is_loopback
from bridge.queue.api.app import App, unavailable
from bridge.queue.api.connections import HttpConnection
from bridge.queue.domain.validation import Definitions
from bridge.queue.service import QueueService, open_queue
from bridge.queue.settings import QueueSettings
from bridge.queue.storage.opening import backend_of
from bridge.queue.storage.transaction import Clock

_FINISH_SECONDS = 15
_LOOK_EVERY = 0.5  # for a database that is not up yet
_KEEP_ALIVE_SECONDS = 250  # longer than clients and proxies keep theirs, so that they close first

log = structlog.get_logger()


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `run` handles them: uvicorn would wait for long polls, and then die of the signal


def run(settings: QueueSettings, host: str, port: int, definitions: Definitions, page: APIRouter) -> None:
    """Serves until SIGTERM or SIGINT. `page` holds the routes of the web page."""

    async def main() -> None:
        stop, starting = asyncio.Event(), asyncio.current_task()
        assert starting
        _on_signal(starting.cancel)
        async with serving(settings, host, port, definitions, page) as (url, _):
            _on_signal(stop.set)
            log.info("queue_listening", url=url, page=f"{url}/", docs=f"{url}/docs")
            gc.freeze()  # collections would otherwise take a third of a busy service's time
            gc.set_threshold(20_000)
            await stop.wait()
            _exit_in(_FINISH_SECONDS + 5)

    with suppress(asyncio.CancelledError):
        uvloop.run(main())
    log.info("queue_stopped")


@asynccontextmanager
async def serving(
    settings: QueueSettings,
    host: str,
    port: int,
    definitions: Definitions,
    page: APIRouter,
    clock: Clock | None = None,
) -> AsyncIterator[tuple[str, QueueService]]:
    """Yields the URL and the queue. On exit, long polls end at once and other requests may finish."""
    if not settings.has_tokens and not is_loopback(host):
        raise BridgeError(
            f"listening on {host} needs tokens: "
            "set QUEUE_SUBMIT_TOKENS, QUEUE_WORKER_TOKENS or QUEUE_ADMIN_TOKENS"
        )
    with _listen(host, port) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
        await _wait_for_database(settings.database_url, listener)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        async with (
            open_queue(settings, definitions, clock) as queue,
            _answering(App(queue, settings, page), listener),
        ):
            try:
                yield url, queue
            finally:
                queue.stop_waiting()


async def _wait_for_database(url: str, listener: socket.socket) -> None:
    outage_cause = backend_of(url).outage_cause
    if cause := await asyncio.to_thread(outage_cause, url):
        log.error("database_unavailable", cause=cause)
        async with _answering(unavailable(), listener.dup()):
            while cause:
                await asyncio.sleep(_LOOK_EVERY)
                cause = await asyncio.to_thread(outage_cause, url)


@asynccontextmanager
async def _answering(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serves `app` on the listener, and closes the listener on exit."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=HttpConnection,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_FINISH_SECONDS,
    )
    server = _Uvicorn(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await task


def _on_signal(act: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, act)


def _exit_in(seconds: float) -> None:
    """Forces the exit: Python waits for its threads, and one may be stuck on a database that hangs."""
    timer = threading.Timer(seconds, os._exit, [0])
    timer.daemon = True
    timer.start()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise BridgeError(f"cannot listen on {host} port {port}: {cause}; see --host and --port") from None

"""Serves an ASGI application on a port."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from bridge.errors import BridgeError
from bridge.serving.connections import STALL_SECONDS, Connections

_FINISH_SECONDS = 15
_KEEP_ALIVE_SECONDS = 250  # longer than clients and proxies keep theirs, so that they close first


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the caller handles them: uvicorn would wait for long polls, and then die of the signal


@asynccontextmanager
async def answering(
    app: ASGIApp, listener: socket.socket, stall_seconds: float = STALL_SECONDS
) -> AsyncIterator[None]:
    """Serves `app` on the listener, and closes the listener on exit."""
    connections = Connections(app, stall_seconds)
    config = uvicorn.Config(
        connections,
        interface="asgi3",
        http="httptools",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_FINISH_SECONDS,
    )
    config.load()
    config.http_protocol_class = connections.watching(config.http_protocol_class)  # type: ignore[assignment]
    server = _Uvicorn(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await task


def on_signal(act: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, act)


def exit_soon() -> None:
    """Forces the exit: Python waits for its threads, and one may be stuck on a database that hangs."""
    timer = threading.Timer(_FINISH_SECONDS + 5, os._exit, [0])
    timer.daemon = True
    timer.start()


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise BridgeError(f"cannot listen on {host} port {port}: {cause}; see --host and --port") from None


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

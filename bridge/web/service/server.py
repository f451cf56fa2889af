"""Runs `sbridge web` on a port."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import structlog

from bridge.errors import BridgeError
from bridge.jobs.client.connection import QueueConnection
from bridge.serving.access import is_loopback
from bridge.serving.listening import answering, exit_soon, listen, on_signal, url_of
from bridge.web.service.app import PageApp
from bridge.web.service.forwarding import QueueForwarder
from bridge.web.service.reading import USUAL_PACE, Pace
from bridge.web.service.settings import WebSettings
from bridge.web.service.state import PageState, RoutesSource

log = structlog.get_logger()


def listen_for_page(settings: WebSettings, host: str, port: int) -> socket.socket:
    if not settings.has_tokens and not is_loopback(host):
        raise BridgeError(f"listening on {host} needs tokens: set BRIDGE_ADMIN_TOKENS or SBRIDGE_OIDC_ISSUER")
    return listen(host, port)


def run(
    settings: WebSettings, routes: RoutesSource, queue: QueueConnection | None, listener: socket.socket
) -> None:
    """Serves until SIGTERM or SIGINT."""

    async def main() -> None:
        stop = asyncio.Event()
        on_signal(stop.set)
        async with serving(settings, routes, queue, listener) as url:
            log.info("web_listening", url=f"{url}/", queue=queue and queue.address)
            await stop.wait()
            exit_soon()

    asyncio.run(main())
    log.info("web_stopped")


@asynccontextmanager
async def serving(
    settings: WebSettings,
    routes: RoutesSource,
    queue: QueueConnection | None,
    listener: socket.socket,
    pace: Pace = USUAL_PACE,
) -> AsyncIterator[str]:
    """Yields the URL. On exit, replays and purges are stopped as by their Stop button."""
    async with AsyncExitStack() as stack:
        forwarder = await stack.enter_async_context(aclosing(QueueForwarder(queue))) if queue else None
        state = await stack.enter_async_context(aclosing(PageState(routes, queue, pace)))
        await stack.enter_async_context(answering(PageApp(settings, state, forwarder), listener))
        stack.push_async_callback(state.operations.aclose)  # runs first, so no slow call delays their stop
        yield url_of(listener.getsockname()[0], listener)

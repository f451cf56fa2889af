"""`/metrics` and `/healthz` on `BRIDGE_METRICS_PORT`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from bridge.drain.runtime.replica import Replica
from bridge.settings import SettingsError


@asynccontextmanager
async def monitoring(replica: Replica, port: int) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        text = generate_latest(replica.route.submitter.metrics.registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(_: web.Request) -> web.Response:
        status, text = (200, "ok\n") if replica.ticking else (503, "ticks have stopped\n")
        return web.Response(status=status, text=text)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, port=port).start()
        except OSError as error:
            raise SettingsError(f"BRIDGE_METRICS_PORT: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()

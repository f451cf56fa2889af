"""`/metrics` and `/healthz` on `BRIDGE_METRICS_HOST` and `BRIDGE_METRICS_PORT`."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast, get_args

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from bridge.drain.bus.operations import Operation, by_namespace
from bridge.drain.runtime.entity_gauges import EntityGauges
from bridge.drain.runtime.replica import Replica
from bridge.drain.runtime.route import Route
from bridge.settings import SettingsError

MOST_CONNECTIONS = 64
CONNECTION_SECONDS = 15.0


class _RouteMetrics(Collector):
    """Joins the routes' metrics, with a `route` label on those of a named route."""

    def __init__(self, counts: Mapping[Route, EntityGauges]) -> None:
        self._counts = counts

    def collect(self) -> Iterable[Metric]:
        joined: dict[str, Metric] = {}
        for route, counts in self._counts.items():
            for own in (*route.submitter.metrics.registry.collect(), *counts.collect()):
                metric = joined.setdefault(own.name, Metric(own.name, own.documentation, own.type))
                metric.samples += [each._replace(labels=each.labels | route.labels) for each in own.samples]
        labels = ["namespace", "operation"]
        used = CounterMetricFamily(
            "bridge_bus_operations", "Calls to Service Bus, and messages in them", labels=labels
        )
        for namespace, operations in by_namespace.items():
            for operation in get_args(Operation):
                used.add_metric([namespace, operation], operations.counts[operation])
        return [*joined.values(), used]


class _BriefConnection(web.RequestHandler):
    """Idle callers must not use up the files that the drain needs, nor keep a health check out."""

    def __init__(self, server: web.Server, newest: deque[asyncio.Transport]) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self._newest = newest

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._newest.append(own := cast(asyncio.Transport, transport))
        asyncio.get_running_loop().call_later(CONNECTION_SECONDS, own.abort)
        if len(self._newest) > MOST_CONNECTIONS:
            self._newest.popleft().abort()


def _last_answer(response: web.Response) -> web.Response:
    """Tells the caller not to reuse a connection that is about to be closed."""
    response.force_close()
    return response


@asynccontextmanager
async def monitoring(replica: Replica, host: str | None, port: int) -> AsyncIterator[None]:
    counts = {runner.route: runner.condition.counts for runner in replica.runners}
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_RouteMetrics(counts))

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return _last_answer(web.Response(body=generate_latest(registry), headers=headers))

    async def health(_: web.Request) -> web.Response:
        problem = replica.health.problem
        return _last_answer(web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n"))

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        stack.callback((await _listen(runner.server, host, port)).close)
        yield


async def _listen(server: web.Server, host: str | None, port: int) -> asyncio.Server:
    newest: deque[asyncio.Transport] = deque()
    loop = asyncio.get_running_loop()
    try:
        return await loop.create_server(lambda: _BriefConnection(server, newest), host, port)
    except OSError as error:
        names = "BRIDGE_METRICS_HOST and BRIDGE_METRICS_PORT" if host else "BRIDGE_METRICS_PORT"
        raise SettingsError(f"{names}: {error.strerror or error}") from None

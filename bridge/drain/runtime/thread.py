"""A replica on a thread of its own, for callers that have no event loop, such as a Celery task."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import uvloop

from bridge.drain.destinations.publisher import open_publishers
from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings
from bridge.drain.events.timings import DEFAULT_EVENT_TIMINGS, EventTimings
from bridge.drain.runtime.monitoring import monitoring
from bridge.drain.runtime.replica import Replica
from bridge.drain.runtime.route import open_routes
from bridge.drain.settings import Destination, Routes
from bridge.variables import warn_of_unknown_variables

OnFailure = Callable[[BaseException], object]


class ReplicaThread:
    """Raises if the replica cannot start. `on_failure` is called if it ends without being stopped."""

    def __init__(
        self,
        routes: Routes,
        on_failure: OnFailure,
        timings: Timings = DEFAULT_TIMINGS,
        event_timings: EventTimings = DEFAULT_EVENT_TIMINGS,
        *,
        destinations: Sequence[Destination] = (),
        shares_beat: bool = False,
    ) -> None:
        self._shares_beat, self._event_timings = shares_beat, event_timings
        self._routes, self._on_failure, self._timings = routes, on_failure, timings
        self._destinations, self._stop = destinations, asyncio.Event()
        self._started: Future[tuple[asyncio.AbstractEventLoop, Replica]] = Future()
        self._thread = threading.Thread(target=self._run, name="replica", daemon=True)
        self._thread.start()
        self._loop, self._replica = self._started.result()

    def tick(self, seconds: float) -> None:
        """Grants a budget, and returns at once. The next tick is due in `seconds`."""
        with contextlib.suppress(RuntimeError):  # it has ended already
            self._loop.call_soon_threadsafe(self._replica.tick, seconds)

    def stop(self) -> None:
        """Returns at once, so a signal handler may call it."""
        with contextlib.suppress(RuntimeError):  # it has ended already
            self._loop.call_soon_threadsafe(self._stop.set)

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        try:
            uvloop.run(self._serve())
        except BaseException as error:
            if self._started.done():
                self._on_failure(error)
            else:
                self._started.set_exception(error)

    async def _serve(self) -> None:
        warn_of_unknown_variables()
        async with (
            open_routes(self._routes, self._timings, self._event_timings) as routes,
            open_publishers(self._destinations) as publishers,
        ):
            replica = Replica(routes, publishers, shares_beat=self._shares_beat)
            host, port = routes[0].settings.metrics_host, routes[0].settings.metrics_port
            async with (
                monitoring(replica, host, port) if port else contextlib.nullcontext(),
                replica.running(),
            ):
                self._started.set_result((asyncio.get_running_loop(), replica))
                await self._stop.wait()

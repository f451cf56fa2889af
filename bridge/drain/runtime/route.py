"""A route is one entity and one target, with a budget and a gate of their own. This builds its pipeline."""

import contextlib
import time
from collections.abc import AsyncIterator

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import RequestReader
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Budget, Window
from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings
from bridge.drain.events.recorder import EventRecorder
from bridge.drain.ledger.claims import Claims
from bridge.drain.ledger.store import Ledger
from bridge.drain.pipeline.consumer import Consumer
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.probe import Prober
from bridge.drain.pipeline.session_consumer import SessionConsumer
from bridge.drain.pipeline.settler import Settler
from bridge.drain.pipeline.submitter import Submitter
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.bulk import REQUESTS_PER_POST
from bridge.drain.target.client import TargetClient


class Route:
    def __init__(self, settings: BridgeSettings, bus: Bus, ledger: Ledger, target: TargetClient) -> None:
        self.settings, self.bus, self.ledger, self.target = settings, bus, ledger, target
        self.notifier = notifier = Notifier()
        window = Window(settings.concurrency * (REQUESTS_PER_POST if settings.bulk_url else 1))
        self.intake = intake = Intake(window, bus.timings, time.monotonic, notifier.fire)
        self.budget = Budget(notifier.fire, time.monotonic)
        self.reader = RequestReader(settings.scope, settings)
        self.recorder = EventRecorder(settings, ledger) if settings.response_entity else None
        claims = Claims(ledger, self.recorder.verdicts if self.recorder else None)
        self.submitter = Submitter(settings, self.reader, claims, target, intake)
        self.settler = Settler(intake, notifier)
        prober = Prober(self.submitter, ledger, intake, notifier)
        consumer = SessionConsumer if settings.sessions else Consumer
        self.consumer = consumer(bus, intake, self.budget, self.submitter, self.settler, prober)


@contextlib.asynccontextmanager
async def open_route(settings: BridgeSettings, timings: Timings = DEFAULT_TIMINGS) -> AsyncIterator[Route]:
    """Nothing connects until it is used."""
    with contextlib.closing(Ledger(settings.database_url, settings.scope, timings=timings)) as ledger:
        async with contextlib.AsyncExitStack() as stack:
            target = TargetClient(settings)
            stack.push_async_callback(target.close)
            route = Route(settings, await stack.enter_async_context(Bus(settings, timings)), ledger, target)
            with contextlib.closing(route.reader), contextlib.closing(route.submitter):
                yield route

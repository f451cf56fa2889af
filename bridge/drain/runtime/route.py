"""A route is one entity and one target, with a budget and a gate of their own. This builds its pipeline."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

import structlog

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import RequestReader
from bridge.drain.domain.holds import MOST_MESSAGES, MOST_SESSIONS, Holds
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Budget, RetrySlots, Window
from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings
from bridge.drain.events.recorder import EventRecorder
from bridge.drain.events.timings import DEFAULT_EVENT_TIMINGS, EventTimings
from bridge.drain.ledger.claims import Claims
from bridge.drain.ledger.store import Ledger
from bridge.drain.pipeline.consumer import Consumer
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.prober import Prober
from bridge.drain.pipeline.session_consumer import SessionConsumer
from bridge.drain.pipeline.settler import Settler
from bridge.drain.pipeline.spans import MessageSpans
from bridge.drain.pipeline.submitter import Submitter
from bridge.drain.settings import UNNAMED, BridgeSettings, Routes
from bridge.drain.target.celery import CeleryApp, CeleryTarget
from bridge.drain.target.client import TargetClient
from bridge.drain.target.interface import Target
from bridge.entra import async_credential
from bridge.errors import BridgeError
from bridge.settings import SettingsError
from bridge.tracing.spans import has_provider


class Route:
    def __init__(
        self,
        name: str,
        settings: BridgeSettings,
        bus: Bus,
        ledger: Ledger,
        target: Target,
        event_timings: EventTimings = DEFAULT_EVENT_TIMINGS,
    ) -> None:
        self.event_timings = event_timings
        self.name, self.labels = name, {} if name == UNNAMED else {"route": name}
        self.log_context = contextvars.copy_context()  # what is logged in it names the route
        self.log_context.run(structlog.contextvars.bind_contextvars, **self.labels)
        self.settings, self.bus, self.ledger, self.target = settings, bus, ledger, target
        self.notifier = notifier = Notifier()
        clock, concurrency = asyncio.get_running_loop().time, settings.concurrency
        window = Window(concurrency)
        self.intake = intake = Intake(window, bus.timings, clock, notifier.fire)
        self.budget = Budget(notifier.fire, clock)
        self.reader = RequestReader(settings.scope, settings)
        self.recorder = EventRecorder(settings, ledger) if settings.response_entity else None
        claims = Claims(ledger, self.recorder.verdicts if self.recorder else None)
        spans = MessageSpans(settings) if has_provider() else None
        self.submitter = Submitter(settings, self.reader, claims, target, intake, notifier, spans)
        slots = RetrySlots(concurrency, bus.timings.return_wait, clock)
        self.holds = Holds(intake, self.budget, slots, MOST_SESSIONS if settings.sessions else MOST_MESSAGES)
        self.settler = Settler(intake, self.budget, self.holds, self.submitter, notifier)
        self.prober = prober = Prober(self.submitter, ledger, intake, slots, notifier)
        consumer = SessionConsumer if settings.sessions else Consumer
        self.consumer = consumer(bus, intake, self.budget, self.submitter, self.settler, prober, notifier)


@contextlib.asynccontextmanager
async def open_routes(
    routes: Routes, timings: Timings = DEFAULT_TIMINGS, event_timings: EventTimings = DEFAULT_EVENT_TIMINGS
) -> AsyncIterator[list[Route]]:
    """They share the ledger, Celery apps and an Entra credential. Nothing connects until it is used."""
    first = next(iter(routes.values()))
    async with contextlib.AsyncExitStack() as shared:
        ledger = Ledger(first.database_url, first.scope, timings=timings)
        shared.callback(ledger.close)
        credential = None
        if any(settings.namespace_fqdn for settings in routes.values()):
            credential = async_credential()
            shared.push_async_callback(credential.close)

        names = {settings.celery_app for settings in routes.values() if settings.celery_app}
        apps = {name: await shared.enter_async_context(CeleryApp(name)) for name in names}

        async def open_one(name: str, settings: BridgeSettings, stack: contextlib.AsyncExitStack) -> Route:
            target: CeleryTarget | TargetClient
            if settings.celery_app:
                target = CeleryTarget(settings, apps[settings.celery_app])
                if mistakes := await target.mistakes():
                    raise SettingsError("; ".join(mistakes))
            else:
                stack.push_async_callback((target := TargetClient(settings)).close)
            # A session mismatch stops a bridge with one route. It must not stop a route's neighbours.
            bus = Bus(settings, timings, credential, retries_mismatch=len(routes) > 1)
            await stack.enter_async_context(bus)
            route = Route(name, settings, bus, ledger.for_scope(settings.scope), target, event_timings)
            stack.callback(route.reader.close)
            stack.callback(route.submitter.close)
            return route

        opened, stacks = [], {name: contextlib.AsyncExitStack() for name in routes}
        try:
            for name, settings in routes.items():
                try:
                    opened.append(await open_one(name, settings, stacks[name]))
                except BridgeError as error:
                    raise (error if name == UNNAMED else SettingsError(f"route {name}: {error}")) from None
            yield opened
        finally:  # together, because closing a broken connection takes seconds
            await asyncio.gather(*(stack.aclose() for stack in stacks.values()))


@contextlib.asynccontextmanager
async def open_route(settings: BridgeSettings, timings: Timings = DEFAULT_TIMINGS) -> AsyncIterator[Route]:
    async with open_routes({UNNAMED: settings}, timings) as [route]:
        yield route

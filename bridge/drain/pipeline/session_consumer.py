"""Step 1 for an entity with sessions: serves several sessions at once, each strictly in order."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from functools import partial

import structlog
from azure.servicebus import NEXT_AVAILABLE_SESSION
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import OperationTimeoutError, ServiceBusError, SessionCannotBeLockedError

from bridge.drain.bus.client import Bus, cancel_all, close_quietly
from bridge.drain.bus.receiver import OPEN_SECONDS
from bridge.drain.bus.session import Session
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Budget
from bridge.drain.domain.settlement import Action
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.probe import Prober
from bridge.drain.pipeline.settler import Settler
from bridge.drain.pipeline.submitter import Submitter

log = structlog.get_logger()

_MOST_HELD_UP = 100  # sessions that may be held up, on top of those that are working


class SessionConsumer:
    """Each session has its own receiver and task. One that is *held up* waits without using a place."""

    def __init__(
        self, bus: Bus, intake: Intake, budget: Budget, submitter: Submitter, settler: Settler, prober: Prober
    ) -> None:
        self._bus, self._intake, self._budget, self._submitter = bus, intake, budget, submitter
        self._settler, self._prober, self._most = settler, prober, submitter.concurrency
        self.tasks: set[asyncio.Task[None]] = set()  # one for each session
        self._accepting = self._held_up = self._overdue = self._receiving = 0
        self._probe_turn = asyncio.Lock()
        self.backlog = False  # the latest request for a session got one
        self.empty = False  # the broker answered the latest request, and had no session

    @property
    def busy(self) -> bool:
        return len(self.tasks) > self._held_up

    async def run(self, notifier: Notifier) -> None:
        self._notifier = notifier
        async with asyncio.TaskGroup() as self._group:
            while True:
                await self._notifier.until(self._wants_a_session)
                self._accepting += 1
                self._group.create_task(self._accept())

    def _wants_a_session(self) -> bool:
        intake, most = self._intake, self._most
        if not (intake.probing or (intake.open and self._budget.left > 0)):
            return False
        # Each request opens a connection, so make more at once only while sessions keep being found.
        if self._accepting > (len(self.tasks) if self.backlog and intake.open else 0):
            return False
        taken = len(self.tasks) + self._accepting
        return taken - self._held_up < most + bool(self._overdue) and taken < most + _MOST_HELD_UP

    async def _accept(self) -> None:
        wait = self._bus.timings.session_accept
        receiver = self._bus.receiver(session_id=NEXT_AVAILABLE_SESSION, max_wait_time=wait)
        try:
            await asyncio.wait_for(receiver.__aenter__(), wait + OPEN_SECONDS)
        except (OperationTimeoutError, SessionCannotBeLockedError):
            self._bus.record_success()
            self.backlog, self.empty = False, True
            if not self.tasks:
                self._prober.nothing_to_probe()
        except Exception as error:
            self.backlog = self.empty = False
            self._bus.record_failure(error)
            await asyncio.sleep(1)
        else:
            self._bus.record_success()
            self.backlog, self.empty = True, False
            self.tasks.add(self._group.create_task(self._serve(receiver)))
        self._accepting -= 1
        self._notifier.fire()

    async def _serve(self, receiver: ServiceBusReceiver) -> None:
        """Closing a session hands back its unsettled message without counting the delivery."""
        session = Session(receiver, self._bus.timings)
        renewing = asyncio.create_task(session.keep_locked(lambda: len(self.tasks)))
        try:
            await self._take_turn(session)
        except (ServiceBusError, TimeoutError, ValueError) as error:
            log.warning("session_lost", error=str(self._bus.explain(error)))
        finally:
            await cancel_all([renewing])
        with self._holding_up():
            await close_quietly(receiver)
        self.tasks.discard(asyncio.current_task())
        self._notifier.fire()

    async def _take_turn(self, session: Session) -> None:
        """A busy session yields only once another is found, or the broker might hand it straight back."""
        ends_at = time.monotonic() + self._bus.timings.session_turn
        while time.monotonic() < ends_at:
            if not await self._serve_one(session):
                return
        self._overdue += 1
        self._notifier.fire()
        try:
            while len(self.tasks) - self._held_up <= self._most:
                if not await self._serve_one(session):
                    return
        finally:
            self._overdue -= 1

    async def _serve_one(self, session: Session) -> bool:
        if self._intake.probing:
            probe = partial(self._probe, session)
            await self._prober.repeat(probe, self._intake.until_all_shut, self._holding_up)
        message = await self._receive(session)
        if message is None:
            return False
        verdict = await self._submitter.decide(message, self._holding_up, probe=self._intake.probing)
        action = await self._settler.settle(message, verdict, session.settle, self._holding_up)
        return action is not Action.RELEASE

    async def _receive(self, session: Session) -> Message | None:
        if not await self._notifier.until(lambda: self._budget.left > self._receiving, 1):
            return None
        if not (self._intake.open or self._intake.probing):
            return None
        self._receiving += 1
        try:
            message = await session.receive()
        finally:
            self._receiving -= 1
        if message:
            self._budget.spend()
        return message

    async def _probe(self, session: Session) -> bool:
        """Submits the session's first message without receiving it. Returns True if it is safe to receive."""
        intake, first = self._intake, await session.peek_first()
        if first is None:  # or it only looks expired by our clock, which a receive will show
            return True
        verdict = await self._submitter.decide(first, self._holding_up, probe=intake.probing, peeked=True)
        if verdict.completes or verdict.dead_letters:
            return True
        with self._holding_up():
            async with self._probe_turn:  # all the sessions together probe no faster than one would
                wait = intake.timings.first_probe_wait if self._held_up > 1 else 0
                await self._notifier.until(lambda: not intake.probing, wait)
        return False

    @contextlib.contextmanager
    def _holding_up(self) -> Iterator[None]:
        """Marks the session as held up, which lets another session work in its place."""
        self._held_up += 1
        self._notifier.fire()
        try:
            yield
        finally:
            self._held_up -= 1

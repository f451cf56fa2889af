"""Step 1 for an entity with sessions: serves several sessions at once, each strictly in order."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

import structlog
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.exceptions import OperationTimeoutError, SessionCannotBeLockedError

from bridge.drain.bus.client import Bus, cancel_all
from bridge.drain.bus.message import deliveries_of, number_of, resting_size_of
from bridge.drain.bus.session import Session
from bridge.drain.bus.session_acceptor import SessionAcceptor
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import BodyMemory, Budget
from bridge.drain.domain.settlement import Action
from bridge.drain.domain.verdict import Outcome, Verdict
from bridge.drain.pipeline.consumer import MOST_BYTES
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.prober import Prober
from bridge.drain.pipeline.settler import Settler
from bridge.drain.pipeline.submitter import Submitter

log = structlog.get_logger()

_LOOKS_PER_PROBE = 25  # at sessions that may all be waiting out a Retry-After


class SessionConsumer:
    """Each session has its own receiver and task. One that is *held up* waits without using a place."""

    def __init__(
        self,
        bus: Bus,
        intake: Intake,
        budget: Budget,
        submitter: Submitter,
        settler: Settler,
        prober: Prober,
        notifier: Notifier,
    ) -> None:
        self._bus, self._intake, self._budget, self._submitter = bus, intake, budget, submitter
        self._settler, self._prober, self._notifier = settler, prober, notifier
        self.tasks: set[asyncio.Task[None]] = set()  # one for each session
        self._accepting = self._held_up = self._overdue = self._receiving = 0
        self._slots, self._memory = settler.holds.slots, BodyMemory(MOST_BYTES)
        self._held: dict[Session, None] = {}  # those that wait for a retry, in the order of their next probes
        self._just_lost: set[str] = set()  # their ids
        self.backlog = False  # the latest request for a session got one
        self.empty = False  # the broker answered the latest request, and had no session

    @property
    def busy(self) -> bool:
        return len(self.tasks) > self._held_up

    @property
    def _most(self) -> int:
        """How many sessions may work at once."""
        return self._submitter.concurrency + self._intake.window.ahead

    async def run(self) -> None:
        async with SessionAcceptor(self._bus) as self._acceptor, asyncio.TaskGroup() as self._group:
            self._group.create_task(self._settler.run(lambda: self._budget.left > 0))
            self._group.create_task(self._prober.during_outages(self._probe_a_held_session))
            while True:
                await self._notifier.until(self._wants_a_session)
                self._accepting += 1
                self._group.create_task(self._accept())
                # Each new session is a probe, and a target that asks for fewer requests gets them slowly.
                await self._notifier.until(
                    lambda: self._intake.receiving or not self._intake.gate.throttled,
                    self._intake.timings.first_probe_wait,
                )

    def _wants_a_session(self) -> bool:
        intake, most, cap = self._intake, self._most, self._settler.holds.most
        if not (intake.probing or (intake.open and self._budget.left > 0)):
            return False
        # An idle bridge keeps one request open, and makes more only while sessions keep being found.
        if self._accepting > (len(self.tasks) if self.backlog else 0):
            return False
        taken = len(self.tasks) + self._accepting
        return taken - self._held_up < most + bool(self._overdue) and taken < max(cap, most + 1)

    async def _accept(self) -> None:
        failures = self._bus.total_failures
        try:
            session = await self._acceptor.accept(idle=self.empty and not self._intake.probing)
        except (OperationTimeoutError, SessionCannotBeLockedError):
            self._bus.record_success()
            self.backlog, self.empty = False, True
            if not self.tasks:
                self._prober.nothing_to_probe()
        except Exception as error:
            self.backlog = self.empty = False
            if failures == self._bus.total_failures:  # a lost connection fails every request, and counts once
                self._acceptor.record_failure(error)
            await asyncio.sleep(1)
        else:
            self._bus.record_success()
            self.backlog, self.empty = True, False
            self.tasks.add(self._group.create_task(self._serve(session)))
        self._accepting -= 1
        self._notifier.fire()

    async def _serve(self, session: Session) -> None:
        renewing = asyncio.create_task(session.keep_locked(lambda: len(self.tasks)))
        pause = self._bus.timings.first_back_off
        try:
            if session.id in self._just_lost:  # or one that always fails would be accepted without a break
                with self._holding_up():
                    await self._notifier.until(lambda: self._intake.stopping, pause)
            await self._take_turn(session)
        except Exception as error:
            self._just_lost.add(session.id)
            asyncio.get_running_loop().call_later(pause, self._just_lost.discard, session.id)
            log.warning("session_lost", error=str(self._bus.explain(error)))
        finally:
            self._memory.free(session)
            await cancel_all([renewing])
        with self._holding_up():
            await session.close()
        self.tasks.discard(asyncio.current_task())
        self._notifier.fire()

    async def _take_turn(self, session: Session) -> None:
        """A busy session yields only once another is found, or the broker might hand it straight back."""
        ends_at = self._intake.clock() + self._bus.timings.session_turn
        while self._intake.clock() < ends_at:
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
        if self._intake.probing and not (self._intake.receiving and self._budget.left > 0):
            await self._probe_or_hold(session)
        message = await self._receive(session)
        if message is None:
            return False
        verdict = await self._submitter.decide_received(message, self._holding_up, probe=self._intake.probing)
        action = await self._settler.settle(message, verdict, session, lambda: self._holding(session))
        self._memory.free(session)
        self._notifier.fire()
        return action is not Action.RELEASE

    async def _receive(self, session: Session) -> Message | None:
        if not await self._notifier.until(lambda: self._budget.left > self._receiving, 1):
            return None
        async with self._fetching():
            allowed = (self._intake.open or self._intake.probing) and self._budget.left >= self._receiving
            if not (allowed and (message := await session.receive(lambda: not self.backlog))):
                return None
            self._memory.take(session, resting_size_of(message))
        self._slots.arrived(number_of(message), redelivered=deliveries_of(message) > 0)
        self._budget.spend()
        return message

    async def _probe_or_hold(self, session: Session) -> None:
        """Returns when it is safe to receive the session's first message."""
        number, verdict = await self._probe(session)
        if verdict and not (verdict.completes or verdict.dead_letters):
            with self._holding(session):
                await self._settler.hold_unreceived(number, verdict)

    async def _probe(self, session: Session) -> tuple[int, Verdict | None]:
        """Submits the session's first message without receiving it, and returns its number and verdict."""
        async with self._fetching():
            first = await session.peek_first()
            if first is None:  # or it only looks expired by our clock, which a receive will show
                return 0, None
            self._memory.take(first, resting_size_of(first))
        try:
            verdict = await self._submitter.decide(first, contextlib.nullcontext, probe=True, peeked=True)
        finally:
            self._memory.free(first)
            self._notifier.fire()
        return number_of(first), verdict

    async def _probe_a_held_session(self) -> None:
        """Sessions take turns, so that all of them together probe no faster than one would."""
        for session in list(self._held)[:_LOOKS_PER_PROBE]:
            if session in self._held and self._intake.probing:
                self._held[session] = self._held.pop(session)
                try:
                    _, verdict = await self._probe(session)
                except Exception as error:
                    self._bus.explain(error)  # which reports a bug; the session's own task logs a loss
                    continue
                if verdict is None or verdict.completes or verdict.dead_letters:
                    self._prober.nothing_to_probe()
                elif verdict.outcome is Outcome.FAILED:
                    return

    @contextlib.asynccontextmanager
    async def _fetching(self) -> AsyncIterator[None]:
        """Waits until there is memory for one more body."""
        await self._notifier.until(lambda: self._memory.room > self._receiving)
        self._receiving += 1
        try:
            yield
        finally:
            self._receiving -= 1
            self._notifier.fire()

    @contextlib.contextmanager
    def _holding(self, session: Session) -> Iterator[None]:
        self._memory.free(session)
        self._held[session] = None
        try:
            with self._holding_up():
                yield
        finally:
            del self._held[session]

    @contextlib.contextmanager
    def _holding_up(self) -> Iterator[None]:
        """Marks the session as held up, which lets another session work in its place."""
        self._held_up += 1
        self._notifier.fire()
        try:
            yield
        finally:
            self._held_up -= 1

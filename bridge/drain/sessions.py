"""The drain loop for an entity with sessions: several sessions at once, each strictly in order."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

import structlog
from azure.servicebus import NEXT_AVAILABLE_SESSION
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import OperationTimeoutError, ServiceBusError, SessionCannotBeLockedError

from bridge.drain.back_off import back_off
from bridge.drain.bus.client import close_quietly
from bridge.drain.bus.link import OPEN_SECONDS
from bridge.drain.bus.session import Session
from bridge.drain.bus.settlement import Action, settlement_for
from bridge.drain.cancelling import cancel_all
from bridge.drain.parts import Parts
from bridge.drain.probe import probe_waits
from bridge.drain.verdict import Outcome, Verdict

log = structlog.get_logger()

_ACCEPT_SECONDS = 3
_MOST_HELD_UP = 100  # sessions kept, beyond the working ones, because their first message fails
_TURN_SECONDS = 5  # then a session makes way if another waits


class SessionLoop:
    """Each session has a receiver of its own, and a task that is its only user but for lock renewal."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._sessions: set[asyncio.Task[None]] = set()
        self._accepting = self._held_up = self._overdue = self._receiving = 0
        self._probe_turn = asyncio.Lock()
        self.backlog = False  # the latest ask for a session got one
        self.empty = False  # the broker answered the latest ask, and had none

    @property
    def busy(self) -> bool:
        return len(self._sessions) > self._held_up

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            while True:
                await self._parts.pulse.until(self._wants_a_session)
                self._accepting += 1
                self._tasks.create_task(self._accept())

    async def finish(self) -> None:
        if self._sessions:
            await asyncio.wait(self._sessions)

    def _wants_a_session(self) -> bool:
        parts, most = self._parts, self._parts.settings.concurrency
        if not (parts.gate.probing or (parts.gate.open and parts.budget.left > 0)):
            return False
        # Each ask is a connection, so there are only as many as the sessions found so far suggest.
        if self._accepting > (len(self._sessions) if self.backlog and parts.gate.open else 0):
            return False
        taken = len(self._sessions) + self._accepting
        return taken - self._held_up < most + bool(self._overdue) and taken < most + _MOST_HELD_UP

    async def _accept(self) -> None:
        parts = self._parts
        receiver = parts.bus.receiver(session_id=NEXT_AVAILABLE_SESSION, max_wait_time=_ACCEPT_SECONDS)
        try:
            await asyncio.wait_for(receiver.__aenter__(), _ACCEPT_SECONDS + OPEN_SECONDS)
        except (OperationTimeoutError, SessionCannotBeLockedError):
            parts.bus.note_success()
            self.backlog, self.empty = False, True
            if parts.gate.probing and not self._sessions:
                parts.gate.reopen()
        except Exception as error:
            self.backlog = self.empty = False
            parts.bus.note_failure(error)
            await asyncio.sleep(1)
        else:
            parts.bus.note_success()
            self.backlog, self.empty = True, False
            self._sessions.add(self._tasks.create_task(self._serve(receiver)))
        self._accepting -= 1
        parts.pulse.fire()

    async def _serve(self, receiver: ServiceBusReceiver) -> None:
        """Closing a session hands back its unsettled message without counting the delivery."""
        session = Session(receiver)
        renewing = asyncio.create_task(session.keep_locked(lambda: len(self._sessions)))
        try:
            await self._take_turn(session)
        except (ServiceBusError, TimeoutError, ValueError) as error:
            log.warning("session_lost", error=str(self._parts.bus.explain(error)))
        finally:
            await cancel_all([renewing])
        with self._holding_up():
            await close_quietly(receiver)
        self._sessions.discard(asyncio.current_task())
        self._parts.pulse.fire()

    async def _take_turn(self, session: Session) -> None:
        """A busy session keeps its lock until another has been found, or the broker might give it again."""
        ends_at = time.monotonic() + _TURN_SECONDS
        while time.monotonic() < ends_at:
            if not await self._serve_one(session):
                return
        self._overdue += 1
        self._parts.pulse.fire()
        try:
            while len(self._sessions) - self._held_up <= self._parts.settings.concurrency:
                if not await self._serve_one(session):
                    return
        finally:
            self._overdue -= 1

    async def _serve_one(self, session: Session) -> bool:
        parts = self._parts
        if parts.gate.probing:
            await self._probe(session)
        message = await self._receive(session)
        if message is None:
            return False
        verdict, count = await self._judge(message, peeked=False), message.delivery_count or 0
        if verdict.outcome is Outcome.FAILED:
            with self._holding_up():
                await back_off(parts.gate, parts.pulse, verdict, count)
        settlement = settlement_for(verdict, count)
        if settlement.action is not Action.RELEASE:
            await session.settle(message, settlement)
        parts.settled[settlement.action] += 1
        return settlement.action is not Action.RELEASE

    async def _receive(self, session: Session) -> Message | None:
        parts = self._parts
        if not await parts.pulse.until(lambda: parts.budget.left > self._receiving, 1):
            return None
        if not (parts.gate.open or parts.gate.probing):
            return None
        self._receiving += 1
        try:
            message = await session.receive()
        finally:
            self._receiving -= 1
        if message:
            parts.received()
        return message

    async def _probe(self, session: Session) -> None:
        """Tries the session's first message until it is safe to receive."""
        gate, pulse = self._parts.gate, self._parts.pulse
        for wait in probe_waits():
            with self._holding_up():
                await pulse.until(lambda: not gate.probing, gate.until_quiet)
            if not gate.probing:
                break
            first = await session.peek_first()
            if first is None:  # or it only looks expired by our clock, which a receive will show
                break
            verdict = await self._judge(first, peeked=True)
            if verdict.completes or verdict.dead_letters:
                break
            with self._holding_up():
                await pulse.until(lambda: not gate.probing, wait)
                async with self._probe_turn:  # all the sessions together probe once a second at most
                    await pulse.until(lambda: not gate.probing, 1 if self._held_up > 1 else 0)

    async def _judge(self, message: Message, *, peeked: bool) -> Verdict:
        parts = self._parts
        return await parts.submitter.judge(message, self._holding_up, probe=parts.gate.probing, peeked=peeked)

    @contextlib.contextmanager
    def _holding_up(self) -> Iterator[None]:
        """A session that waits leaves its place to another."""
        self._held_up += 1
        self._parts.pulse.fire()
        try:
            yield
        finally:
            self._held_up -= 1

"""Step 3: completes, dead-letters, abandons or releases a message. One that failed is held first."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Protocol

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.bus.message import deliveries_of, number_of
from bridge.drain.bus.sdk_internals.locks import keep_only_lock
from bridge.drain.domain.holds import Hold, Holds
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Budget
from bridge.drain.domain.settlement import Action, Settlement, is_held, settlement_for
from bridge.drain.domain.verdict import Verdict
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.submitter import Submitter, Waiting


class LockOwner(Protocol):
    """The receiver or session that a message came from."""

    async def settle(self, message: Message, how: Settlement) -> bool:
        """False if the lock was lost."""

    async def peek_again(self, message: Message) -> Message | None: ...


class Settler:
    def __init__(
        self, intake: Intake, budget: Budget, holds: Holds, submitter: Submitter, notifier: Notifier
    ) -> None:
        self.settled: Counter[Action] = Counter()
        self.holds, self._slots = holds, holds.slots
        self._intake, self._budget, self._submitter = intake, budget, submitter
        self._changed = asyncio.Event()
        notifier.listeners.append(self._changed.set)

    async def run(self, asking: Callable[[], bool]) -> None:
        """Gives held messages their turns until it is cancelled. `asking` is whether one could arrive now."""
        while True:
            self._changed.clear()
            self._slots.review(asking=asking())
            self.holds.review()
            with contextlib.suppress(TimeoutError):
                waiting = self.holds or self._slots.awaited
                async with asyncio.timeout(self._intake.timings.return_wait if waiting else None):
                    await self._changed.wait()

    async def settle(self, message: Message, verdict: Verdict, owner: LockOwner, holding: Waiting) -> Action:
        """While the message is held, which is inside `holding()`, it has no body."""
        self._free_slot(message)
        if verdict.not_due:
            self._budget.refund()
        try:
            settlement = await self._hold_and_retry(message, verdict, owner, holding)
            if await owner.settle(message, settlement):
                self.settled[settlement.action] += 1
        finally:
            self._slots.handed_back(number_of(message))
        return settlement.action

    async def hold_unreceived(self, number: int, verdict: Verdict) -> None:
        """Returns when a session may receive the message with which it has probed."""
        await self._hold(number, verdict, 0, locked=False)
        self._slots.handed_back(number)

    async def _hold_and_retry(
        self, message: Message, verdict: Verdict, owner: LockOwner, holding: Waiting
    ) -> Settlement:
        """Returns when the message has a final verdict or must be handed back."""
        deliveries, excused = deliveries_of(message), False
        while is_held(verdict, deliveries):
            keep_only_lock(message)
            with holding():
                hold = await self._hold(number_of(message), verdict, deliveries, excusable=not excused)
            if hold.abandons:
                return Settlement(Action.ABANDON)
            if self._intake.stopping or (copy := await owner.peek_again(message)) is None:
                return Settlement(Action.RELEASE)
            verdict, excused = await self._retry_from_a_peek(copy), hold.excused
            del copy  # or its body would stay in memory during the next hold
        return settlement_for(verdict, deliveries)

    async def _hold(
        self, number: int, verdict: Verdict, deliveries: int, *, excusable: bool = True, locked: bool = True
    ) -> Hold:
        """Returns when it is the message's turn."""
        turn = asyncio.Event()
        self.holds.add(hold := Hold(number, verdict, deliveries, turn.set, excusable, locked))
        self._changed.set()
        await turn.wait()
        return hold

    async def _retry_from_a_peek(self, copy: Message) -> Verdict:
        self._slots.start(number_of(copy))
        self._budget.spend()
        try:
            return await self._submitter.decide(copy, contextlib.nullcontext)
        finally:
            self._free_slot(copy)

    def _free_slot(self, message: Message) -> None:
        self._slots.end(number_of(message))
        if self.holds:
            self._changed.set()

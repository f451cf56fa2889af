"""Step 3: completes, dead-letters, abandons or releases a message. One that failed backs off first."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.domain.intake import Intake
from bridge.drain.domain.settlement import Action, Settlement, back_off_seconds, settlement_for
from bridge.drain.domain.verdict import Outcome, Verdict
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.submitter import Waiting

Settle = Callable[[Message, Settlement], Awaitable[bool]]  # False if the lock was lost


class Settler:
    def __init__(self, intake: Intake, notifier: Notifier) -> None:
        self.settled: Counter[Action] = Counter()
        self._intake, self._notifier = intake, notifier

    async def settle(
        self, message: Message, verdict: Verdict, settle: Settle, waiting: Waiting = contextlib.nullcontext
    ) -> Action:
        deliveries = message.delivery_count or 0
        if verdict.outcome is Outcome.FAILED:
            with waiting():
                await self._back_off(verdict, deliveries)
        settlement = settlement_for(verdict, deliveries)
        if await settle(message, settlement):
            self.settled[settlement.action] += 1
        return settlement.action

    async def _back_off(self, verdict: Verdict, deliveries: int) -> None:
        """Returns when it is safe to hand the message back: the target works, or no replica receives."""
        intake, gate, timings = self._intake, self._intake.gate, self._intake.timings
        failed_at = gate.clock()
        await self._notifier.until(lambda: intake.stopping, back_off_seconds(verdict, deliveries, timings))
        while intake.open and gate.may_yet_prove(failed_at):
            await self._notifier.until(lambda: not intake.open, timings.next_post / 2)
        if not gate.proven_since(failed_at) and not intake.stopping:
            gate.shut(verdict.reason)
        await asyncio.sleep(intake.until_all_shut)

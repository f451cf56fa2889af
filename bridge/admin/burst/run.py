"""Runs a burst: checks the bridge, sends the messages, waits for their results and removes dead letters."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, nullcontext

from bridge.admin.audit_trail import audited_removal
from bridge.admin.bridge_state import BridgeState, read_bridge_state
from bridge.admin.burst.plan import BurstPlan
from bridge.admin.burst.report import BurstReport
from bridge.admin.burst.tracker import LEFT_BUS, BurstTracker
from bridge.admin.dead_letters.sweep import Removal, Sweep
from bridge.admin.diagnosis import diagnose
from bridge.admin.ledger_access import existing_ledger
from bridge.admin.progress import Advance
from bridge.admin.send import send
from bridge.drain.bus.client import Bus, Forwarded
from bridge.drain.bus.message_counts import MessageCounter
from bridge.drain.bus.peeker import Peeker
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.settings import TickSettings
from bridge.errors import BridgeError
from bridge.system_user import system_user
from bridge.time_formats import format_duration

_GRACE_SECONDS = 60  # how much longer to wait than the ceiling explains
_POLL_SECONDS = 0.05
_ABSENCE_SECONDS = 2  # how long messages must stay off the bus before they count as having left it


def forecast(ceilings: Sequence[Heartbeat | TickSettings], messages: int, ahead: int) -> tuple[float, str]:
    """The most seconds that the ceiling can add, and a sentence that says so."""
    if any(ceiling.catch_up for ceiling in ceilings):
        return 0, "catch-up is on, so no ceiling slows it"
    tick = max(ceiling.tick_seconds for ceiling in ceilings)
    budget = sum(ceiling.max_messages * tick / ceiling.tick_seconds for ceiling in ceilings)
    seconds = math.ceil((ahead + messages) / budget) * tick
    duration = format_duration(seconds) + (f", behind {ahead} or more waiting messages" if ahead else "")
    return seconds, f"the ceiling of {budget:.0f} messages every {tick:g} s makes it take up to {duration}"


class Burst:
    """Call `prepare`, show the operator `warnings` and `estimate`, and then call `run`."""

    def __init__(self, plan: BurstPlan) -> None:
        self._plan, self._settings, self._bridge = plan, plan.settings, BridgeState()

    async def prepare(self) -> None:
        """Sends nothing. It raises if the burst's messages could not be tracked."""
        plan, settings = self._plan, self._settings
        try:
            async with existing_ledger(settings) as ledger:
                self._bridge = state = await read_bridge_state(ledger)
            self.warnings = list(map(str, diagnose(state, settings)))
        except BridgeError as error:
            self.warnings = [f"the ledger is out of reach, so only the bus is watched: {error}"]
        if settings.sessions and plan.expect_accepted and not self._bridge.known:
            cause = f"a peek of an entity with sessions may be refused: {self.warnings[-1]}"
            raise BridgeError(f"--expect accepted needs the bridge's ledger, since {cause}")
        async with Bus(settings) as bus:
            backlog = await MessageCounter().backlog(bus)
        if backlog.failed:
            raise BridgeError(backlog.note)
        live = self._bridge.live
        self._ceiling_seconds, estimate = forecast(live or [settings], plan.total, backlog.messages or 0)
        self.estimate = estimate if live else f"if the bridge has the settings found here, {estimate}"

    async def run(self, timeout: float | None, advance: Advance) -> BurstReport:
        settings, state, errors = self._settings, self._bridge, []
        async with Bus(settings) as bus, AsyncExitStack() as stack:
            try:
                dead = await stack.enter_async_context(Peeker(bus, dead_letters=True))
            except Forwarded as error:
                if not (self._plan.expect_accepted and state.live):
                    needs = "a burst there needs --expect accepted and the ledger of a live replica"
                    raise BridgeError(f"{error}; {needs}") from None
                dead = None
            ledger = await stack.enter_async_context(existing_ledger(settings)) if state.known else None
            # With no live replica here, the bridge that takes these messages may use another ledger.
            entity = None if state.live or settings.sessions else await stack.enter_async_context(Peeker(bus))
            tracker = BurstTracker(self._plan, dead, entity, ledger)
            await tracker.skip_earlier_dead_letters()
            sending = asyncio.create_task(send(bus, tracker.messages_to_send(), tracker.confirm_sent))
            stack.callback(sending.cancel)
            try:
                await self._wait(tracker, sending, timeout, advance)
                await sending
            except BridgeError as error:
                if not tracker.sent:
                    raise
                sending.cancel()
                errors.append(str(error))
            removal = Removal(who=system_user())
            letters = list(tracker.dead_letters.values())
            record = audited_removal(settings, "burst", letters, removal)
            async with record if ledger else nullcontext():  # a burst needs no ledger
                await Sweep(bus, (each.place for each in letters), removal).run()
        errors += filter(None, [removal.failure])
        return BurstReport(tracker, self._ceiling_seconds, removal.removed, errors)

    async def _wait(
        self, tracker: BurstTracker, sending: asyncio.Task[None], timeout: float | None, advance: Advance
    ) -> None:
        """Unless a timeout is given, each new result extends the deadline."""
        tick = max(ceiling.tick_seconds for ceiling in self._bridge.live or [self._settings])
        seen, seen_at = 0, time.monotonic()
        deadline = seen_at + (timeout or self._ceiling_seconds + _GRACE_SECONDS)
        while not (sending.done() and time.monotonic() > deadline):
            began, all_sent = time.monotonic(), sending.done()
            await tracker.poll()
            now = time.monotonic()
            if len(tracker.results) != seen:
                advance(len(tracker.results) - seen)
                seen, seen_at = len(tracker.results), now
                deadline = deadline if timeout else max(deadline, now + tick + _GRACE_SECONDS)
            if all_sent and seen >= tracker.sent:
                if all(result != LEFT_BUS for result, _ in tracker.results.values()):
                    return
                if now > seen_at + _ABSENCE_SECONDS:
                    break
            # Each poll uses up some of the namespace's operations, so poll less often while nothing changes.
            await asyncio.sleep(max(_POLL_SECONDS, min(1, (now - seen_at) / 10), now - began))
        await tracker.poll(full_scan=True)

"""A burst from start to end: survey the deployment, send, wait, and clear up."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass

from azure.servicebus import ServiceBusMessage

from bridge.admin.burst.plan import Plan
from bridge.admin.burst.report import Forecast, Report, forecast, report_on
from bridge.admin.burst.tracker import GONE, Tracker
from bridge.admin.census import count_backlog
from bridge.admin.deployment import Deployment, existing_ledger, not_shared, read_deployment
from bridge.admin.letters import Advance
from bridge.admin.peeking import SESSIONS_HIDE, Peeker
from bridge.admin.sweep import Sweep
from bridge.drain.bus.client import Bus
from bridge.drain.send import send
from bridge.errors import BridgeError

_PATIENCE_SECONDS = 60  # beyond what the ceiling explains
_LOOK_SECONDS = 0.05
_SETTLED_SECONDS = 2  # before an absence is believed


@dataclass(frozen=True)
class Survey:
    deployment: Deployment
    forecast: Forecast
    warnings: list[str]


async def survey(plan: Plan) -> Survey:
    """Refuses before anything is sent, if the messages could not be followed."""
    settings, deployment = plan.settings, Deployment()
    try:
        async with existing_ledger(settings) as ledger:
            deployment = await read_deployment(ledger)
        warnings = deployment.hindrances() + ([] if deployment.known else [not_shared(settings)])
    except BridgeError as error:
        warnings = [f"the ledger is out of reach, so only the bus is watched: {error}"]
    if settings.sessions and plan.expect_accepted and not deployment.known:
        raise BridgeError(
            f"--expect accepted needs the bridge's ledger, since {SESSIONS_HIDE}: {warnings[-1]}"
        )
    async with Bus(settings) as bus:
        backlog = await count_backlog(bus)
    if backlog.failed:
        raise BridgeError(backlog.note)
    expected = forecast(deployment.live or [settings], plan.total, backlog.messages or 0)
    if not deployment.live:
        expected = Forecast(expected.seconds, f"if the bridge has the settings found here, {expected.words}")
    return Survey(deployment, expected, warnings)


async def burst(plan: Plan, found: Survey, timeout: float | None, advance: Advance) -> Report:
    settings, deployment = plan.settings, found.deployment
    async with AsyncExitStack() as stack:
        bus = await stack.enter_async_context(Bus(settings))
        dead = await stack.enter_async_context(Peeker(bus, dead_letters=True))
        ledger = await stack.enter_async_context(existing_ledger(settings)) if deployment.known else None
        # With no live replica, the bridge that takes these messages may well use another ledger.
        entity = (
            None if deployment.live or settings.sessions else await stack.enter_async_context(Peeker(bus))
        )
        tracker = Tracker(plan, dead, entity, ledger)
        await tracker.skip_earlier_dead_letters()
        errors = await _send_and_wait(plan, bus, tracker, _Patience(found, plan, timeout), advance)
        if errors and not tracker.sent:
            raise BridgeError(errors[0])
        report = report_on(plan, tracker, found.forecast.seconds)
        report.problems[:0] = errors
        await _clear_up(bus, tracker, report)
    report.passed = not report.problems
    return report


class _Patience:
    """Unless a timeout is given, it lasts while messages keep arriving."""

    def __init__(self, found: Survey, plan: Plan, timeout: float | None) -> None:
        tick = max(ceiling.tick_seconds for ceiling in found.deployment.live or [plan.settings])
        self._renewal = 0 if timeout else tick + _PATIENCE_SECONDS
        self._ends_at = time.monotonic() + (timeout or found.forecast.seconds + _PATIENCE_SECONDS)

    def renew(self) -> None:
        if self._renewal:
            self._ends_at = max(self._ends_at, time.monotonic() + self._renewal)

    @property
    def over(self) -> bool:
        return time.monotonic() > self._ends_at


async def _send_and_wait(
    plan: Plan, bus: Bus, tracker: Tracker, patience: _Patience, advance: Advance
) -> list[str]:
    """Gives what went wrong on the way. What was sent before an error is still followed."""

    def messages() -> Iterator[ServiceBusMessage]:
        for index in range(plan.total):
            tracker.sent_at.append(time.time())
            yield plan.message(index)

    def confirmed(count: int) -> None:
        tracker.sent += count

    sending = asyncio.create_task(send(bus, messages(), confirmed))
    try:
        await _wait(tracker, sending, patience, advance)
        await sending
    except BridgeError as error:
        return [str(error)]
    finally:
        sending.cancel()
    return []


async def _wait(tracker: Tracker, sending: asyncio.Task[None], patience: _Patience, advance: Advance) -> None:
    seen, seen_at = 0, time.monotonic()
    while not (sending.done() and patience.over):
        began, all_sent = time.monotonic(), sending.done()
        await tracker.look()
        if len(tracker.fates) != seen:
            advance(len(tracker.fates) - seen)
            seen, seen_at = len(tracker.fates), time.monotonic()
            patience.renew()
        if all_sent and seen >= tracker.sent:
            if all(fate.kind != GONE for fate in tracker.fates.values()):
                return
            if time.monotonic() > seen_at + _SETTLED_SECONDS:
                break
        # Each look costs the namespace operations, so look less often while nothing happens.
        idle = min(1, (time.monotonic() - seen_at) / 10)
        await asyncio.sleep(max(_LOOK_SECONDS, idle, time.monotonic() - began))
    await tracker.look(thorough=True)


async def _clear_up(bus: Bus, tracker: Tracker, report: Report) -> None:
    sweep = Sweep(bus, (letter.sequence_number for letter in tracker.dead_letters.values()), lambda _: None)
    try:
        await sweep.run()
    except BridgeError as error:
        report.problems.append(str(error))
    report.removed = sweep.removed
    if left := report.dead_lettered - report.removed:
        report.problems.append(f"{left} were not removed: run `sbridge dlq purge --id {report.tag}`")

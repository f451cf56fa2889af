"""Tries on a scratch queue what the bridge assumes of the broker, for `sbridge doctor --live`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime
from functools import partial

from bridge.admin.doctor import Finding, Result
from bridge.admin.scratch_queue import ARRIVAL_SECONDS, ScratchQueue, Taker
from bridge.drain.bus.client import Bus
from bridge.drain.bus.peeker import Peeker
from bridge.drain.bus.throttling import repeat_if_throttled
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

_CHECK_SECONDS = 120
_CLEAR_TRIES = 3

Answer = tuple[Result, str]
Check = Callable[[ScratchQueue, Taker], Awaitable[Answer]]

_NOT_RECEIVED: Answer = "failed", "the test messages did not arrive: is another receiver using the queue?"


async def run_live_checks(
    settings: BridgeSettings, only: Collection[str] = (), arrival_seconds: float = ARRIVAL_SECONDS
) -> list[Finding]:
    """If it is cancelled, it ends the check that is under way and empties the queue first."""
    async with Bus(settings) as bus:
        queue, stop = ScratchQueue(bus, arrival_seconds), asyncio.Event()
        await queue.require_empty()
        checking = asyncio.create_task(_check_all(queue, only or _CHECKS, stop))
        try:
            return await asyncio.shield(checking)
        finally:
            stop.set()
            await checking


async def _check_all(queue: ScratchQueue, names: Collection[str], stop: asyncio.Event) -> list[Finding]:
    findings = []
    for name in names:
        findings.append(Finding(name, *await _attempt(queue, _CHECKS[name])))
        if error := await _clear(queue):
            left = f"{queue.name} may still hold test messages, which expire within 15 minutes: {error}"
            return [*findings, Finding("scratch queue", "failed", left)]
        if stop.is_set():
            break
    return [*findings, Finding("scratch queue", "ok", f"{queue.name} is empty again")]


async def _attempt(queue: ScratchQueue, check: Check) -> Answer:
    try:
        async with asyncio.timeout(_CHECK_SECONDS), queue.taker() as taker:
            answer = await check(queue, taker)
            await taker.complete_held()
    except Exception as error:
        return "failed", str(queue.bus.explain(error))
    return answer


async def _clear(queue: ScratchQueue) -> BridgeError | None:
    for _ in range(_CLEAR_TRIES):
        try:
            await queue.clear()
        except Exception as cause:
            error = queue.bus.explain(cause)
        else:
            return None
    return error


async def _peeking(queue: ScratchQueue, taker: Taker) -> Answer:
    await queue.send(2)
    if len(await queue.peek()) < 2:
        return "failed", "a peek left out waiting messages, so `status`, `dlq` and probes can miss some"
    if len(taken := await taker.take(2)) < 2:
        return _NOT_RECEIVED
    if any(message.delivery_count for message in taken):
        return "failed", "a message that had only been peeked arrived with a delivery count above 0"
    if len(await queue.peek()) < 2:
        return "failed", "a peek left out locked messages, so `status` and `dlq` can miss some"
    return "ok", "a peek shows waiting and locked messages, and costs no delivery"


async def _release(queue: ScratchQueue, taker: Taker) -> Answer:
    await queue.send(1)
    if not (first := await taker.take(1)):
        return _NOT_RECEIVED
    await repeat_if_throttled(partial(taker.link.renew, first))  # the bridge releases renewed locks too
    await taker.release(first[0])
    if not (second := await taker.take(1)):
        return "failed", "a released message did not come back, so a release may count as a delivery"
    if second[0].delivery_count != first[0].delivery_count:
        return "failed", "a release raises the delivery count, so allow for that in MaxDeliveryCount"
    return "ok", "a released message comes back with the same delivery count"


async def _withdrawn_credit(queue: ScratchQueue, taker: Taker) -> Answer:
    await taker.link.set_credit(5)
    await taker.round_trip()
    await taker.link.set_credit(1)
    await taker.round_trip()
    await queue.send(3)
    async with queue.taker() as other:
        left_for_others = len(await other.take(2))
    await taker.round_trip()
    if left_for_others < 2:
        return "failed", "the broker locked messages for withdrawn credit, so they can lose deliveries unseen"
    if not taker.arrived:
        return "failed", "the broker ignored credit that was granted straight after a withdrawal"
    return "ok", "withdrawn credit locks no message, and new credit can follow at once"


async def _shared_renewals(queue: ScratchQueue, taker: Taker) -> Answer:
    await queue.send(3)
    if len(taken := await taker.take(3)) < 3:
        return _NOT_RECEIVED
    await repeat_if_throttled(partial(taker.link.renew, taken))
    return "ok", "the broker accepts one call that renews several locks"


async def _lock_duration(queue: ScratchQueue, taker: Taker) -> Answer:
    await queue.send(1)
    if (
        not (taken := await taker.take(1))
        or not (expiry := taker.expiries[0])
        or not taken[0].enqueued_time_utc
    ):
        return _NOT_RECEIVED
    by_the_broker = (expiry - taken[0].enqueued_time_utc).total_seconds()
    if abs(difference := (expiry - datetime.now(UTC)).total_seconds() - by_the_broker) > ARRIVAL_SECONDS:
        return (
            "failed",
            f"this clock differs from the broker's by {abs(difference):.0f} s, so locks cost many renewals",
        )
    return "ok", f"the broker's times agree with this clock, and give locks of about {by_the_broker:.0f} s"


async def _peeking_without_a_receiver(queue: ScratchQueue, _taker: Taker) -> Answer:
    await queue.send(1)
    async with Bus(queue.bus.settings.model_copy(update={"sessions": True})) as bus, Peeker(bus) as peeker:
        if await peeker.first_number() is None:
            return "failed", "it showed nothing, so the backlog of an entity with sessions may seem empty"
    return "ok", "a peek needs no receiver, which an entity with sessions would refuse"


_CHECKS: dict[str, Check] = {
    "peeking": _peeking,
    "release": _release,
    "withdrawn credit": _withdrawn_credit,
    "shared renewals": _shared_renewals,
    "lock duration": _lock_duration,
    "peeking without a receiver": _peeking_without_a_receiver,
}

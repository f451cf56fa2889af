"""The bridge on a bus that throttles, has partitions and enforces credit."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from azure.servicebus._pyamqp.aio import _link_async
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import ServiceBusError
from structlog.testing import capture_logs

from bridge.drain.bus import peek_pages, throttling
from bridge.drain.bus.client import Bus, cancel_all
from bridge.drain.bus.receiver import ManagedReceiver
from bridge.drain.bus.sdk_internals.link import AmqpLink
from bridge.drain.domain.settlement import Action, Settlement
from bridge.localbus.amqp import definitions as amqp
from bridge.localbus.errors import NotAllowed
from bridge.localbus.protocol.links import RequestLink
from tests.support.bridge import message
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.anyio


class Holder:
    """Receives up to `wanted` messages, and keeps them locked."""

    def __init__(self, bus, wanted):
        self.bus, self.wanted, self.held = bus, wanted, []
        self.receiver = ManagedReceiver(bus, lambda: self.wanted - len(self.held), self._admit)

    def _admit(self, received):
        self.held.append(received)
        return True

    async def round_trip(self):
        return await asyncio.wait_for(self.receiver.peek(1, 1), PATIENCE)


@asynccontextmanager
async def holding(bridge, wanted):
    async with Bus(bridge.load(), bridge.timings) as bus:
        holder = Holder(bus, wanted)
        task = asyncio.create_task(holder.receiver.run())
        try:
            await holder.round_trip()
            yield holder
        finally:
            await cancel_all([task])


async def eventually(condition):
    await asyncio.to_thread(until, condition)


def lock_ends(bus):
    locks = bus.local._namespace.entity("requests")._locks
    return bus.local._call(lambda: [lock.until for lock in locks.values()])


@pytest.mark.parametrize("lowered_to", [0, 2])
async def test_lowered_credit_locks_no_message_unseen(bridge, bus, lowered_to):
    async with holding(bridge, 5) as holder:
        holder.wanted = lowered_to
        holder.receiver.wake()
        await holder.round_trip()
        bus.send(*range(5))
        await holder.round_trip()
        assert bus.counts().locked == len(holder.held) == lowered_to


async def test_management_calls_outlast_the_credit_that_the_sdk_grants(bridge, bus, monkeypatch):
    monkeypatch.setattr(_link_async, "DEFAULT_LINK_CREDIT", 8)
    bus.send(1)
    async with holding(bridge, 0) as holder:
        other = peek_pages.peek_with(holder.bus, holder.bus.receiver(), PATIENCE)
        for _ in range(20):
            assert await holder.round_trip()
            assert await other(1, 1)
        assert holder.bus.total_failures == 0


async def test_calls_that_meet_the_detaching_of_their_link_are_repeated(bridge, bus):
    bus.send(1)
    async with holding(bridge, 0) as holder:
        management = bus.detach_management_link_at_call(3)
        assert all(await asyncio.gather(*(holder.round_trip() for _ in range(3))))
        assert (management.ended, holder.bus.total_failures) == (True, 0)


async def test_detached_links_give_their_handles_back(bridge, bus):
    async with holding(bridge, 0) as holder:
        holder.receiver._link._client._session.handle_max = 12  # 255 on Azure
        for _ in range(20):
            bus.detach_management_link_at_call(1)
            await holder.round_trip()
        assert holder.bus.total_failures == 0


async def test_every_refused_call_is_counted_as_a_failure(bridge, bus, monkeypatch):
    def refuse(link, *arguments):
        if link.path != "$cbs":
            refused.append(link)
            raise NotAllowed("the broker's own words")
        consume(link, *arguments)

    refused, consume = [], RequestLink.consume
    async with holding(bridge, 0) as holder:
        monkeypatch.setattr(RequestLink, "consume", refuse)
        with pytest.raises(ConnectionError):
            await holder.round_trip()
        await eventually(lambda: holder.bus.total_failures == len(set(refused)) >= 3)


async def test_a_peek_that_meets_the_detaching_of_its_link_is_repeated(bridge, bus):
    bus.send(1)
    async with Bus(bridge.load(), bridge.timings) as opened, opened.receiver() as receiver:
        await peek_pages.peek_with(opened, receiver, PATIENCE)(1, 1)
        management = bus.detach_management_link_at_call(1)
        assert await peek_pages.peek_with(opened, receiver, PATIENCE)(1, 1)
        assert management.ended


async def test_calls_go_on_while_the_token_is_refreshed(bridge, bus, tokens, make_token_due):
    bus.send(1)
    async with holding(bridge, 0) as holder:
        for signed_in in range(1, 6):
            make_token_due()
            while len(tokens) == signed_in:
                assert await holder.round_trip()
        assert holder.bus.total_failures == 0


async def test_the_replies_to_management_calls_leave_nothing_in_memory(bridge, bus):
    async with holding(bridge, 0) as holder:
        receiver = holder.bus.receiver()
        for _ in range(5):
            await peek_pages.peek_with(holder.bus, receiver, PATIENCE)(1, 1)
        [operation] = receiver._handler._mgmt_links.values()
        assert len(operation._mgmt_link._response_link._received_delivery_tags) == 1


@pytest.mark.usefixtures("frequent_renewals")
async def test_many_locks_share_renewals_across_partitions_though_throttled(bridge, start_bus, monkeypatch):
    renew, calls = AmqpLink.renew, []
    monkeypatch.setattr(AmqpLink, "renew", lambda link, held: calls.append(len(held)) or renew(link, held))
    bridge.scale(1 / 20, "usual_renewal")
    bus = bridge.use(start_bus(partitions=4))
    bus.send(*range(64))
    bus.throttle_next(5, "renew")
    async with holding(bridge, 64) as holder:
        await eventually(lambda: len(holder.held) == 64)
        granted = max(lock_ends(bus))
        await eventually(lambda: min(lock_ends(bus)) > granted)
        assert (holder.bus.total_failures, bus.throttled_calls, bus.counts().deliveries) == (0, 5, 64)
        await eventually(lambda: max(calls) > 1)


@pytest.mark.parametrize("with_sessions", [False, True])
@pytest.mark.parametrize("status", [202, 422])
def test_throttled_settlements_are_repeated(bridge, start_bus, target, with_sessions, status):
    bus = bridge.use(start_bus(session_queues=["requests"] * with_sessions))
    target.always(status)
    bus.send(*(message(n, session_id="s") for n in range(3)))
    bus.throttle_next(10, "settle")
    replica = bridge.start(SERVICEBUS_SESSIONS=with_sessions)
    until(lambda: bus.counts().active == 0, bus.counts)
    assert (bus.counts().deliveries, bus.throttled_calls, replica.route.bus.total_failures) == (3, 10, 0)
    assert bus.counts().dead_lettered == (3 if status == 422 else 0)


async def test_a_throttled_settlement_does_not_fail_the_call_beside_it(bridge, start_bus):
    """Deliveries and our calls are numbered separately, and here both have the number 2."""
    bus = bridge.use(start_bus(delay=0.02))
    bus.send(1, 2)
    async with holding(bridge, 2) as holder:
        await eventually(lambda: len(holder.held) == 2)
        bus.throttle_next(1, "settle")
        abandoning = holder.receiver.settle(holder.held[1], Settlement(Action.ABANDON))
        settled, peeked = await asyncio.wait_for(asyncio.gather(abandoning, holder.round_trip()), PATIENCE)
        assert (settled, len(peeked), holder.bus.total_failures) == (True, 1, 0)


@pytest.mark.usefixtures("frequent_renewals")
async def test_messages_arrive_and_are_settled_while_a_renewal_is_unanswered(bridge, start_bus, monkeypatch):
    renewing = asyncio.Event()

    async def never_answered(*_):
        renewing.set()
        await asyncio.Future()

    monkeypatch.setattr(AmqpLink, "renew", never_answered)
    bridge.scale(1 / 20, "usual_renewal")
    bus = bridge.use(start_bus())
    bus.send(1, 2)
    async with holding(bridge, 1) as holder:
        await asyncio.wait_for(renewing.wait(), PATIENCE)
        holder.wanted = 2
        assert await holder.receiver.settle(holder.held[0], Settlement(Action.COMPLETE))
        await eventually(lambda: len(holder.held) == 2)
        assert (bus.counts().completed, holder.bus.total_failures) == (1, 0)


async def test_a_stream_of_messages_does_not_hide_a_call_that_is_never_answered(
    bridge, start_bus, monkeypatch
):
    monkeypatch.setattr("bridge.drain.bus.receiver._STALLED_SECONDS", 0.2)
    bus = bridge.use(start_bus())
    async with holding(bridge, 10_000) as holder:
        monkeypatch.setattr(ServiceBusReceiver, "peek_messages", lambda *_, **__: asyncio.Future())
        peeking = asyncio.create_task(holder.round_trip())
        await eventually(lambda: bus.send(1) or holder.bus.total_failures)
        await cancel_all([peeking])
        assert holder.held


async def test_a_call_that_makes_the_sdk_close_the_link_gives_its_own_cause(bridge, start_bus, monkeypatch):
    async def close_and_fail(failing, *_, **__):
        await failing._close_handler()
        raise ServiceBusError("the broker's own words")

    bridge.use(start_bus())
    async with holding(bridge, 1) as holder:
        monkeypatch.setattr(ServiceBusReceiver, "peek_messages", close_and_fail)
        with capture_logs() as logs:
            peeking = asyncio.create_task(holder.round_trip())
            await eventually(lambda: holder.bus.total_failures)
        await cancel_all([peeking])
        assert "the broker's own words" in next(line["error"] for line in logs if "error" in line)


async def test_a_close_by_the_broker_is_reported_in_its_words_and_healed(bridge, bus):
    async with holding(bridge, 1) as holder:
        [connection] = bus.connections()
        error = amqp.Error(condition="amqp:connection:forced", description="the broker's own words")
        with capture_logs() as logs:
            bus.local._call(lambda: connection._close(error))
            await eventually(lambda: holder.bus.total_failures)
        assert ["the broker's own words" in line["error"] for line in logs if "error" in line] == [True]
        bus.send(1)
        await eventually(lambda: holder.held)


def test_a_partitioned_queue_drains_on_one_connection_though_throttled(bridge, start_bus, target):
    bus = bridge.use(start_bus(throttle_every=7, partitions=4))
    bus.send(*map(message, range(200)))
    replica = bridge.start()
    until(lambda: bus.counts().completed == 200, bus.counts)
    assert (bus.counts().deliveries, len(target.jobs), replica.route.bus.total_failures) == (200, 200, 0)
    assert bus.throttled_calls > 20


async def test_throttled_peeks_are_repeated(bridge, bus):
    bus.send(1)
    async with holding(bridge, 0) as holder:
        for peek_at in (
            holder.receiver.peek,
            peek_pages.peek_with(holder.bus, holder.bus.receiver(), PATIENCE),
        ):
            bus.throttle_next(3, "peek")
            assert len(await peek_at(1, 1)) == 1
        assert (bus.throttled_calls, holder.bus.total_failures) == (6, 0)


async def test_throttling_that_never_ends_is_reported(bridge, bus, monkeypatch):
    monkeypatch.setattr(throttling, "_PATIENCE_SECONDS", 0.05)
    bridge.scale(1 / 20, "bus_silence", "peek_interval")
    async with holding(bridge, 1) as holder:
        bus.throttle_next(10_000, "peek")
        await eventually(lambda: "throttled" in str(holder.bus.error))


@pytest.mark.parametrize(("partitions", "events"), [(1, []), (3, ["peek_partial"])])
async def test_paging_says_when_it_may_be_partial(bridge, start_bus, partitions, events):
    peek_pages._warn_once_of_partitions.cache_clear()
    bridge.use(start_bus(partitions=partitions)).send(*range(6))
    async with Bus(bridge.load()) as bus:
        with capture_logs() as logs:
            pages = peek_pages.peek_pages(
                peek_pages.peek_with(bus, bus.receiver(), PATIENCE), 1, first=1, largest=1
            )
            assert [page async for page in pages]
    assert [entry["event"] for entry in logs] == events

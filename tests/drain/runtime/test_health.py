"""`/healthz` and the log when the bridge meets a bug of its own, and replicas that share a beat."""

import asyncio
import contextlib

import httpx
import pytest
from azure.servicebus.aio import ServiceBusReceiver
from structlog.testing import capture_logs

from bridge.drain.bus.sdk_internals import management_link
from bridge.drain.bus.sdk_internals.link import AmqpLink
from bridge.drain.bus.sdk_internals.own_connection import OwnConnection
from bridge.drain.bus.sdk_internals.session_link import SessionLink
from bridge.drain.bus.sdk_internals.shared_connection import SharedConnection
from bridge.drain.domain.limits import Budget
from bridge.drain.events import publisher
from bridge.drain.runtime import shared_beat
from bridge.drain.runtime.health import Health
from bridge.drain.runtime.replica import Replica
from bridge.drain.runtime.route import open_route
from tests.support.bridge import message
from tests.support.processes import free_port
from tests.support.waiting import PATIENCE, eventually, until


@pytest.fixture(autouse=True)
def _bugs_are_expected(bridge):
    bridge.expects_a_bug = True


def broken(*_):
    raise KeyError("private")


@pytest.mark.parametrize("place", [(Budget, "spend"), (publisher, "message_for")], ids=["callback", "loop"])
def test_a_bug_is_logged_once_and_fails_health(bridge, bus, monkeypatch, place):
    monkeypatch.setattr(*place, broken)
    url = f"http://127.0.0.1:{(port := free_port())}/healthz"
    with capture_logs() as logs:
        replica = bridge.start(BRIDGE_METRICS_PORT=port, SERVICEBUS_RESPONSE_QUEUE="responses")
        assert httpx.get(url, timeout=PATIENCE, trust_env=False).status_code == 200
        bus.send(message(1), message(2))
        until(lambda: httpx.get(url, timeout=PATIENCE, trust_env=False).status_code == 503)
        answer = httpx.get(url, timeout=PATIENCE, trust_env=False).text
        monkeypatch.undo()
        replica.stop()
    assert "bug (KeyError)" in answer and "private" not in answer
    assert [type(entry["exc_info"]) for entry in logs if entry["event"] == "bug"] == [KeyError]
    assert "bus_lost" not in [entry["event"] for entry in logs]


@pytest.mark.parametrize(
    ("sessions", "owner", "name"),
    [
        (False, AmqpLink, "_client"),
        (False, OwnConnection, "_heard"),
        (False, management_link, "_WORKING"),  # inside a call of the SDK's, which wraps the error
        (True, SessionLink, "_arrived"),
        (True, SharedConnection, "_token"),
    ],
)
def test_a_missing_attribute_beside_the_sdk_is_a_bug_and_no_outage(
    bridge, start_bus, monkeypatch, sessions, owner, name
):
    wrong = None if owner is management_link else property(lambda _: object(), lambda *_: None)
    monkeypatch.setattr(owner, name, wrong, raising=False)
    bridge.use(start_bus(session_queues=["requests"] * sessions)).send(message(1, session_id="s"))
    with capture_logs() as logs:
        replica = bridge.start(SERVICEBUS_SESSIONS=sessions)
        assert "met a bug" in until(lambda: replica.health.problem)
        replica.stop()
    [bug, *_] = (entry["exc_info"] for entry in logs if entry["event"] == "bug")
    assert isinstance(bug, AttributeError | TypeError)
    # The SDK closes a link whose call has failed, so another call may truly find that it has lost the bus.
    assert not [entry for entry in logs if entry["event"] == "bus_lost" and "bug" in entry["error"]]


@pytest.mark.parametrize("sessions", [False, True])
def test_a_call_whose_arguments_the_sdk_refuses_is_a_bug(bridge, start_bus, target, monkeypatch, sessions):
    peek = ServiceBusReceiver.peek_messages
    monkeypatch.setattr(ServiceBusReceiver, "peek_messages", lambda receiver, *_, **__: peek(receiver, -1))
    target.always(503)  # so that a session is probed
    bridge.use(start_bus(session_queues=["requests"] * sessions)).send(message(1, session_id="s"))
    replica = bridge.start(SERVICEBUS_SESSIONS=sessions)
    assert "bug (ValueError)" in until(lambda: replica.health.problem)


def test_a_bug_fails_a_single_tick(bridge, bus, monkeypatch):
    monkeypatch.setattr(Budget, "spend", broken)
    bus.send(message(1))
    assert "bug (KeyError)" in str(bridge.tick().error)


def test_a_loop_that_dies_ends_the_replica_with_its_error(bridge, monkeypatch):
    monkeypatch.setattr("bridge.drain.ledger.retention.prune", broken)
    with pytest.raises(ExceptionGroup) as raised:
        bridge.tick()
    assert raised.group_contains(KeyError)


def test_an_outage_of_the_bus_is_no_bug(bridge, bus):
    replica = bridge.start()
    until(lambda: replica.route.intake.synced)
    bus.stop_listening()
    until(lambda: replica.route.bus.error)
    assert replica.health.problem is None


@contextlib.asynccontextmanager
async def worker(bridge, clock, *, shares_beat=True, **settings):
    async with open_route(bridge.load(**settings), bridge.timings) as route:
        replica = Replica([route], shares_beat=shares_beat)
        replica.health = Health(route.settings.tick_seconds, clock)
        async with replica.running():
            yield replica


@pytest.mark.anyio
async def test_a_tick_at_one_worker_keeps_those_on_its_beat_healthy(bridge, monkeypatch):
    monkeypatch.setattr(shared_beat, "HEARTBEAT_SECONDS", 0.02)
    now = 0
    async with contextlib.AsyncExitStack() as stack:
        *workers, apart = [
            await stack.enter_async_context(worker(bridge, lambda: now, shares_beat=shares))
            for shares in (True, True, True, False)
        ]
        now = 1000
        assert all(each.health.problem for each in workers)
        workers[0].tick(30)
        await eventually(lambda: not any(each.health.problem for each in workers))
        assert apart.health.problem == "ticks have stopped"


@pytest.mark.anyio
async def test_unspent_budgets_do_not_add_up_across_workers(bridge, bus):
    settings = {"SERVICEBUS_DRAIN_MAX_MESSAGES": 5}
    brief = settings | {"CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS": 0.1}
    async with worker(bridge, float, **brief) as first, worker(bridge, float, **settings) as second:
        first.tick(0.1)
        await eventually(lambda: first.routes[0].budget.left == 0)
        await asyncio.to_thread(bus.send, *map(message, range(20)))
        second.tick(30)
        await eventually(lambda: bus.counts().completed == 5)
        assert (first.routes[0].budget.spent, second.routes[0].budget.left) == (0, 0)

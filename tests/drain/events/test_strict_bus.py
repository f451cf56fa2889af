"""Events on a bus that throttles, has partitions or forwards its dead letters."""

import pytest
from structlog.testing import capture_logs

from bridge.drain.ledger.shared_state import set_paused
from tests.admin.helpers import bury
from tests.drain.events.conftest import Listener, on_ledger
from tests.support.bridge import message
from tests.support.waiting import until


def events(logs):
    return [entry["event"] for entry in logs]


@pytest.mark.parametrize("kind", ["attach", "send"])
def test_throttling_is_no_failure(bridge, bus, listener, jobs, kind):
    bus.send(message(1))
    bus.throttle_next(3, kind)
    with capture_logs() as logs:
        assert bridge.drain()["completed"] == 1
    assert listener.story(1) == ["accepted"]
    assert bus.throttled_calls >= 3 and not {"events_delayed", "bus_lost"} & set(events(logs))


def test_dead_letters_of_every_partition_get_an_event(bridge, start_bus, listener):
    bus = bridge.use(start_bus(partitions=4))
    bury(bus, "TTLExpiredException", *map(message, range(1, 13)))
    on_ledger(bridge, lambda ledger: set_paused(ledger, True))
    bridge.start()
    until(lambda: len(Listener(bus).events()) == 12)
    bury(bus, "TTLExpiredException", *map(message, range(13, 17)))
    until(lambda: len(Listener(bus).events()) == 16)
    assert {event["status"] for event in Listener(bus).events()} == {"failed"}


def test_events_flow_though_dead_letters_are_forwarded(bridge, start_bus, listener, target):
    bus = bridge.use(start_bus(forward_dead_letters={"requests": "graveyard"}))
    target.always(422)
    bus.send(message(1))
    with capture_logs() as logs:
        assert bridge.drain()["dead_lettered"] == 1
    assert (len(Listener(bus).events(1)), len(bus.active("graveyard"))) == (1, 1)
    assert events(logs).count("dead_letters_forwarded") == 1

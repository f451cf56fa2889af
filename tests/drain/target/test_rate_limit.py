import pytest

from bridge.drain.domain.gate import GateState
from tests.support.bridge import message
from tests.support.target import accept_bulks
from tests.support.waiting import until


@pytest.mark.parametrize("bulk", [False, True])
def test_no_second_has_more_posts_and_a_stop_costs_no_delivery(bridge, bus, target, bulk):
    if bulk:
        bridge.settings["BRIDGE_TARGET_BULK_URL"] = f"{target.url}/bulk"
        target.script = accept_bulks
    bus.send(*map(message, range(60)))
    replica = bridge.start(BRIDGE_TARGET_RATE_LIMIT=2, BRIDGE_TARGET_TIMEOUT_SECONDS=0.9)
    until(lambda: len(target.calls) >= 3)
    replica.stop()
    times = [call.at for call in target.calls]
    assert min(later - first for first, later in zip(times, times[2:], strict=False)) >= 1
    assert {each.delivery_count or 0 for each in bus.active()} == {0}
    assert replica.route.intake.gate.state is GateState.OPEN

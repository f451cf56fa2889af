from tests.support.bridge import message


def test_300_messages_drain_in_6_ticks_of_50(bridge, bus, target):
    bus.send(*map(message, range(300)))
    for tick in range(1, 7):
        assert bridge.drain() == {"received": 50, "submitted": 50, "completed": 50}
        assert (bus.counts().deliveries, bus.counts().locked) == (50 * tick, 0)
    assert sorted(target.posted()) == list(range(300))
    assert bridge.drain() == {}


def test_120_messages_with_60_correlations_make_60_submits(bridge, bus, target, database_url):
    bus.send(*(message(n // 2) for n in range(60)), *(message(30 + n % 30) for n in range(60)))
    counts = bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=120, BRIDGE_DATABASE_URL=database_url)
    assert counts == {"received": 120, "submitted": 60, "duplicates": 60, "completed": 120}
    assert sorted(target.posted()) == list(range(60))
    assert bus.counts().completed == 120


def test_120_rejected_messages_are_dead_lettered_after_one_post_each(bridge, bus, target):
    target.always(400, {"detail": "n is out of range"})
    bus.send(*map(message, range(120)))
    assert bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=120) == {"received": 120, "dead_lettered": 120}
    assert sorted(target.posted()) == list(range(120))
    reasons = [(dead.dead_letter_reason, dead.dead_letter_error_description) for dead in bus.dead()]
    assert reasons == [("Rejected400", "n is out of range")] * 120


def test_a_503_abandons(bridge, bus, target):
    target.always(503)
    bus.send(message(1))
    tick = bridge.tick()
    assert (tick.counts.received, tick.counts.abandoned, tick.outage) == (1, 1, "HTTP 503")
    assert [waiting.delivery_count for waiting in bus.active()] == [1]
    assert (bus.counts().locked, bus.dead()) == (0, [])

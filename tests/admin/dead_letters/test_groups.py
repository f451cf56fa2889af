import asyncio

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.admin.dead_letters.index import DeadLetterIndex
from bridge.admin.dead_letters.masking import masked
from bridge.admin.dead_letters.purge import purge
from bridge.admin.dead_letters.replay import replay
from bridge.admin.dead_letters.selection import DeadLetterFilter
from bridge.admin.dead_letters.sweep import Removal
from bridge.admin.message_summary import MessageSummary
from tests.admin.helpers import bury, dead_counts, dead_ids, numbered, places


@pytest.mark.parametrize(
    ("description", "pattern"),
    [
        ("order 17 costs -1,200.50", "order # costs #"),
        ("no user 0F8FAD5B-d9cb-469f-a165-70867728950e or 5f3a9bc.", "no user # or #."),
        ("at 2030-01-31T09:00:12.5Z from 10.0.0.1:80", "at # from #"),
        ("ann@example.com has\n no  cus_9s6XKzkNRiz8i3", "# has no cus_#"),
        ("type OrderPlacedV2 or S3Upload, order-12", "type OrderPlacedV# or S#Upload, order-#"),
        ("own-id-abc has no field 'tenant'", "# has no field 'tenant'"),
    ],
)
def test_ids_and_numbers_are_masked_and_names_are_not(description, pattern):
    assert masked(description, ["own-id-abc", "no", None]) == pattern


@pytest.mark.bus(partitions=1)
def test_a_group_is_exactly_one_masked_description(cli, bus):
    for n, text in enumerate(["No product 7", "No product 812", "No product 9 in stock", "No shop 7"], 1):
        bury(bus, "Rejected422", *numbered([n]), description=text)
    bury(bus, "Rejected400", *numbered([5]), description="No product 1")

    def selected(*options):
        return cli("dlq", "list", "--json", *options).json["selected"]

    largest, *others = cli("dlq", "list", "--json").json["groups"]
    assert (largest["pattern"], largest["count"], len(others)) == ("No product #", 2, 3)
    assert f"{largest['id']} Rejected422 2 No product #" in " ".join(cli("dlq", "list").stdout.split())
    assert [selected("--matching", text) for text in (" no PRODUCT ", "product 8", "shop #", "")] == [
        4,
        1,
        1,
        0,
    ]
    assert cli("dlq", "purge", "--group", largest["id"], "--yes", "--json").json["removed"] == 2
    assert cli("dlq", "replay", "--matching", "in stock", "--json").json["accepted"] == 1
    assert sorted(dead_ids(bus)) == ["m4", "m5"]


def letters(bus, settings):
    return [MessageSummary.of(each, settings) for each in bus.dead()]


@pytest.mark.bus(partitions=1)
def test_the_index_fills_step_by_step_and_follows_the_queue(bridge, bus, tmp_path):
    bury(bus, "Any", *numbered(range(1, 31)))
    settings = bridge.load()
    index = DeadLetterIndex(settings)

    def page(**options):
        listing = index.listing(**options)
        return listing.selected, listing.exact, [each.sequence_number for each in listing.messages]

    def cut_short(_):
        if len(index) == 20:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        asyncio.run(index.read(cut_short))
    assert page(limit=2) == (20, False, [20, 19])
    met = []
    asyncio.run(index.read(met.append))
    assert len(met) == 10 + 30  # the rest, and then a whole pass, as the start may be old
    assert page(limit=2, offset=2) == (30, True, [28, 27])
    assert dead_counts(bus).deliveries == 0

    asyncio.run(purge(settings, letters(bus, settings)[:1], tmp_path / "a", Removal(on_removed=index.forget)))
    asyncio.run(purge(settings, letters(bus, settings)[-1:], tmp_path / "b", Removal()))
    bury(bus, "Other", *numbered([31]))
    assert page(limit=1) == (29, True, [30])
    asyncio.run(index.read())
    assert page(limit=1) == (30, True, [31])
    index.rereading.expire()
    asyncio.run(index.read())
    assert page(limit=2) == (29, True, [31, 29])
    group = index.listing(limit=0).groups[1].id
    assert [each.message_id for each in index.select(DeadLetterFilter(group=group))] == ["m31"]


def stopped_after(steps):
    done = []
    removal = Removal(lambda n: done.append(n) or (len(done) >= steps and removal.stop.set()))
    return removal


@pytest.mark.bus(partitions=1)
def test_a_stop_loses_and_doubles_nothing(bridge, bus, target, tmp_path):
    bury(bus, "Any", *numbered(range(1, 501)))
    settings, numbers, backup = bridge.load(), range(1, 501), tmp_path / "backup"

    assert asyncio.run(purge(settings, letters(bus, settings), backup, early := stopped_after(5))) is None
    assert (early.removed, early.stopped, backup.exists()) == (0, "it was stopped", False)

    replayed = asyncio.run(replay(settings, places(bus), stopped_after(5)))
    left = [each.sequence_number for each in bus.dead()]
    assert replayed.stopped and 5 <= replayed.removed < 250
    assert sorted(target.posted() + left) == list(numbers)

    asyncio.run(purge(settings, letters(bus, settings), backup, purged := stopped_after(len(left) + 1)))
    assert purged.stopped and len(bus.dead()) == len(left) - purged.removed > 0
    assert (len(backup.read_text().splitlines()), dead_counts(bus).locked) == (len(left), 0)


@pytest.mark.bus(partitions=1)
def test_show_prints_any_body_as_safe_text(cli, bus, tmp_path):
    text = ServiceBusMessage(
        "é\x1b[2J\nreason", message_id="t", subject="\x07", application_properties={"p\x1b": 1}
    )
    huge, binary = (
        ServiceBusMessage("x" * 200_000, message_id="h"),
        ServiceBusMessage(b"\xffab", message_id="b"),
    )
    bury(bus, "Any", text, huge, binary)
    shown = cli("dlq", "show", "t").stdout
    assert "\n  é\\x1b[2J\n  reason\n" in shown and "p\\x1b" in shown
    assert shown.replace("\n", "").isprintable()
    assert "ff 61 62" in cli("dlq", "show", "b").stdout
    assert cli("dlq", "show", "b", "--json").json["messages"][0]["body"] == {"base64": "/2Fi"}
    ran = cli("dlq", "show", "h", "--save-body", "body")
    assert len(ran.stdout) < 20_000 and "200,000 bytes" in ran.stdout and "Only the start" in ran.stderr
    assert (tmp_path / "body").read_text() == "x" * 200_000
    assert "no dead letter matches" in cli("dlq", "show", "other", fails=True).error
    assert dead_counts(bus).deliveries == 0


def test_a_dead_letter_below_the_last_is_found_though_the_head_of_the_entity_stays(bridge, start_bus):
    bus = bridge.use(start_bus())
    bus.send(*numbered(range(1, 13)))
    index, queue = DeadLetterIndex(bridge.load()), bus.local._namespace.entity("requests")
    locks = bus.local._call(lambda: [queue.take(None, delete=False) for _ in range(12)])
    for total, place in enumerate((1, 11, 5, 8, 3), 1):
        bus.local._call(
            lambda place=place: queue.dead_letter(locks[place].token, {"DeadLetterReason": "Any"})
        )
        for _ in range(3):
            asyncio.run(index.read())
            assert len(index) == total

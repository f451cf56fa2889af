"""The entity is made again while the page runs, so its sequence numbers repeat."""

import pytest

from tests.admin.helpers import bury, dead_ids, numbered
from tests.support.waiting import until


@pytest.fixture
def remake(bus):
    """Leaves three dead letters with the reason New, under the numbers of three with the reason Old."""

    def make_again():
        bus.local._call(bus.local._namespace._queues.clear)
        bus.local._call(bus.local._namespace._sequencers.clear)
        bury(bus, "New", *numbered([4, 5, 6]))
        assert [each.sequence_number for each in bus.dead()] == [1, 2, 3]

    bury(bus, "Old", *numbered([1, 2, 3]))
    return make_again


@pytest.mark.bus(partitions=1)
@pytest.mark.parametrize("verb", ["purge", "replay"])
def test_an_action_touches_only_what_was_listed_and_the_list_follows(web, bus, target, remake, verb):
    def reasons():
        return [each["reason"] for each in web.read("dead-letters")["routes"][0]["reasons"]]

    until(lambda: reasons() == ["Old"])
    remake()
    plan = web.post("operations", verb=verb, route="", reason="Old")
    web.post(f"operations/{plan['id']}/start")
    assert [each["removed"] for each in web.ended_operations()] == [0]
    assert (dead_ids(bus), target.calls) == (["m4", "m5", "m6"], [])
    until(lambda: reasons() == ["New"])


@pytest.mark.bus(partitions=1)
def test_an_open_dead_letter_is_not_taken_for_its_successor(tab, web, bus, remake):
    tab.open(web, "dead-letters/1")
    tab.shows("Dead letter m1")
    remake()
    tab.press("Purge…")
    tab.page.get_by_text("none of these dead letters is left").wait_for()
    assert dead_ids(bus) == ["m4", "m5", "m6"]
    tab.forgive("status of 404")

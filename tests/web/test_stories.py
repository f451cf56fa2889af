"""One id's story, on the page."""

import pytest
from playwright.sync_api import expect

from tests.admin.helpers import bury, numbered, run_an_order, start_replica
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS
from tests.support.waiting import PATIENCE, until
from tests.web.tab import confirm, fits_a_phone, short, shows_soon


def test_one_tree_shows_each_message_and_all_that_it_led_to(tab, start_page, bridge, bus, queue):
    child = run_an_order(bridge, bus, queue)
    queue.post(f"/v1/jobs/{queue.add(kind='direct', correlation_id='order-7')}/cancel")

    tab.open(start_page(queue_url=queue.url), "message?search=order-7")
    placed, paid, shipped, direct = (tab.page.locator(".panel > .story > li").nth(n) for n in range(4))
    for words in (
        "Placed",
        "fulfil",
        "reserve",
        "paid/7Received",
        "CardError: card declined",
        "Issued to invoices",
    ):
        expect(placed).to_contain_text(words)
    expect(paid).to_contain_text("Signalpaid/7Sent")
    expect(shipped).to_contain_text("notifyReady")
    expect(shipped).to_contain_text("Start one")
    expect(direct).to_contain_text("OperatorCancel")
    tab.shows("orders: searched the ledger, the waiting messages, the dead letters", "searched the queue")
    assert fits_a_phone(tab)

    tab.search(short(child))
    expect(tab.page.locator(".panel > .story > li")).to_have_count(1)
    tab.shows("Placed", "CardError")


def test_a_search_is_answered_afresh_even_without_auto_refresh(tab, start_page, bus):
    web = start_page(patience=0)
    tab.open(web, "message")
    tab.page.get_by_label("Auto-refresh").uncheck()

    def answer():
        tab.page.evaluate("fire('refresh')")
        return "Search again" in (shown := tab.main.inner_text()) and shown

    def search():
        tab.search("m1")
        tab.shows("Searching…")
        return tab.until(answer)

    assert "Nothing was found" in (shown := search()) and "searched the ledger" not in shown
    bury(bus, "Broken", *numbered([1]))
    assert "Dead-lettered" in search()


@pytest.mark.bus(partitions=1)
def test_a_waiting_message_says_why_and_a_purged_one_by_whom(
    tab, start_page, bridge, bus, target, database_url
):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    bridge.scale(0.1, *GATE_TIMINGS, *PROBE_TIMINGS)
    bridge.scale(PATIENCE, "slow_post", "shutdown_heartbeat")  # the last heartbeat must name the refusal
    bury(bus, "Broken", *numbered([2]))
    target.always(401)
    bus.send(*numbered([1]))
    replica = start_replica(bridge)
    until(lambda: len(target.calls) > 2 and replica.route.intake.gate.is_shut)
    replica.stop()
    tab.open(web := start_page(), "message?search=m1")
    tab.shows("tries have failed", "refuses the bridge's token")
    tab.shows(f"{tab.main.get_by_text('Failed', exact=True).count()} tries have failed")

    tab.open(web, "dead-letters")
    tab.press("Purge Broken")
    confirm(tab, "Purge 1 dead letter")
    shows_soon(tab, web, "Purged 1 of 1")
    tab.open(web, "message?search=m2")
    tab.shows("OperatorPurge")

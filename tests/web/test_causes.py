"""What the page and the commands say holds a route up."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.admin.helpers import numbered, start_replica
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS, message
from tests.support.target import Answer
from tests.support.waiting import PATIENCE, until
from tests.web.tab import fits_a_phone, refresh, shows_soon

pytestmark = pytest.mark.bus(partitions=1)


def test_the_cause_is_the_present_one_and_comes_with_its_cure(
    tab, start_page, bridge, bus, target, database_url
):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    bridge.scale(0.1, *GATE_TIMINGS, *PROBE_TIMINGS)
    bridge.scale(PATIENCE, "slow_post")  # or a stall during a probe would become the cause
    target.always(503)
    bus.send(*numbered(range(100)))
    replica = start_replica(bridge)
    until(lambda: replica.route.intake.probing and not replica.route.intake.receiving)
    tab.open(web := start_page())
    shows_soon(
        tab, web, "The target fails (HTTP 503)", "It holds 100 messages", "The trouble began", "Read its logs"
    )
    for answer, words, cure in (
        (Answer(401), "refuses the bridge's token (HTTP 401)", "Correct BRIDGE_TARGET_TOKEN"),
        (Answer(200, b"<html>Sign in</html>"), "gateway's sign-in page", "Let the bridge through"),
    ):
        target.script = lambda _, answer=answer: answer
        shows_soon(tab, web, words, cure)
        expect(tab.page.locator(".cause")).to_have_count(1)
        assert words in str(web.read("message", search="m0", asked=words)).replace("\\", "")

    target.always(202)
    shows_soon(tab, web, "Nothing holds the bridge back", "100 accepted")
    # The chart is written with the bridge's heartbeat, so it follows the totals.
    chart = tab.page.get_by_role("img", name="Messages a minute: 100 accepted and")
    until(lambda: refresh(tab, web) or chart.count())
    assert fits_a_phone(tab)


def test_a_throttled_tenant_shows_while_others_flow_until_its_waits_are_ended(
    tab, start_page, bridge, bus, target, database_url
):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    target.script = lambda call: Answer(429, headers={"Retry-After": "600"}) if call.body["n"] < 3 else None
    bus.send(*numbered(range(10)))
    replica = start_replica(bridge)
    tab.open(web := start_page())
    shows_soon(tab, web, "fewer requests (HTTP 429). It holds 3 messages. The trouble began")
    bus.send(*numbered(range(10, 20)))
    until(lambda: bus.counts().completed == 17 and not replica.route.intake.gate.failing)
    shows_soon(tab, web, "17 accepted", "(throttled)", "It holds 3 messages")

    target.always(202)
    tab.by_keyboard("End the waits of requests")
    until(lambda: bus.counts().completed == 20)
    shows_soon(tab, web, "Nothing holds the bridge back")


def test_a_rate_limit_and_a_removed_ledger_are_named(tab, start_page, bridge, bus, tmp_path):
    bridge.settings["BRIDGE_TARGET_RATE_LIMIT"] = 2
    bus.send(*numbered(range(200)))
    start_replica(bridge)
    tab.open(web := start_page())
    shows_soon(
        tab, web, "at its own rate limit (2 POSTs a second)", "Raise BRIDGE_TARGET_RATE_LIMIT", "backlog, "
    )
    for file in tmp_path.glob("ledger.db*"):
        file.unlink()
    shows_soon(tab, web, "(no ledger)", "its ledger was removed, so restart it")


def test_the_backlog_is_counted_behind_scheduled_messages(tab, web, bus):
    due = datetime.now(UTC) + timedelta(days=1)
    bus.send(*(message(n, scheduled_enqueue_time_utc=due) for n in range(1100)), *numbered(range(5)))
    tab.open(web)
    expect(tab.page.locator("[data-key=Backlog] strong")).to_have_text("5")


def test_the_bridge_itself_counts_a_lasting_backlog_for_the_chart(start_page, bridge, bus, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    bridge.scale(0.01, "lasting_backlog")
    (web := start_page(ledger=0)).post("routes/pause", route="", paused=True)
    bus.send(*numbered(range(7)))
    start_replica(bridge)
    until(lambda: web.read("routes")["routes"][0]["ledger"]["status"]["minutes"][-1]["backlog"] == 7)

"""The bridge's views and actions, in a browser."""

import json
import threading

import pytest
from azure.servicebus import ServiceBusMessage
from playwright.sync_api import expect

from tests.admin.helpers import bury, dead_ids, numbered, start_replica
from tests.support.processes import free_port
from tests.support.waiting import until
from tests.web.tab import Tab, confirm, fits_a_phone, short, shows_soon

HTML = "<img src=x onerror=alert(1)></textarea><b>bold</b>"
ROUTES = """
[routes]
orders = {{ queue = "requests" }}
uploads = {{ queue = "blobs", connection_string = "{elsewhere}" }}
"""


def test_a_route_says_what_holds_it_back_in_the_targets_words(tab, web, bridge, bus, target):
    tab.open(web)
    tab.shows("Needs attention: requests (no ledger)")
    expect(tab.page.get_by_role("link", name="Jobs")).to_have_count(0)

    target.always(401, {"message": f"missing subscription key {HTML}"})
    bus.send(*numbered(range(30)))
    start_replica(bridge)
    shows_soon(tab, web, "token refused")
    shows_soon(tab, web, "missing subscription key <img")
    assert tab.main.locator("img, b").count() == 0 and fits_a_phone(tab)


def test_a_double_click_pauses_one_route_beside_one_that_is_down(tab, start_page, bus, tmp_path):
    elsewhere = bus.connection_string.replace(str(bus.port), str(free_port()))
    (tmp_path / "routes.toml").write_text(ROUTES.format(elsewhere=elsewhere))
    bury(bus, "Broken", *numbered([1]))
    web = start_page(BRIDGE_ROUTES_FILE="routes.toml")

    def paused():
        return [each["name"] for each in web.read("routes")["routes"] if each["ledger"]["status"]["paused"]]

    tab.open(web)
    expect(tab.page.get_by_role("region", name="uploads")).to_contain_text("The bus cannot be read")
    tab.double_click("Pause orders", between=lambda: tab.shows("orders (paused)", "Resume it on the page"))
    assert paused() == ["orders"]
    tab.button("Resume orders").press("Enter")
    tab.says("Resumed orders")
    assert paused() == []

    tab.follow("Dead letters")
    tab.shows("Broken", "The dead letters cannot be read")


def test_a_replay_acts_on_the_group_that_its_dialog_counted(tab, web, bus, target):
    for n in (1, 2):
        bury(bus, "Rejected", *numbered([n]), description=f"order {n} is unknown")
    bury(bus, "Expired", *numbered([3]))
    tab.open(web, "dead-letters")
    tab.double_click("Replay Rejected", between=lambda: expect(tab.dialog).to_be_visible())
    expect(tab.dialog).to_contain_text("Rejected: order # is unknown")
    bury(bus, "Rejected", *numbered([4]), description="order 4 is unknown")
    web.clock.now += 60
    assert web.read("dead-letters")["routes"][0]["total"] == 4
    confirm(tab, "Replay 2 dead letters")
    shows_soon(tab, web, "Replayed 2 of 2 dead letters")
    assert sorted(target.posted()) == [1, 2] and sorted(dead_ids(bus)) == ["m3", "m4"]

    target.always(422, {"detail": "still wrong"})
    tab.press("Replay all of requests")
    confirm(tab, "Replay 2 dead letters")
    shows_soon(tab, web, "2 failed again", "still wrong")
    assert len(web.operations()) == 2 and fits_a_phone(tab)


def test_a_replay_outlasts_its_tab_and_another_tab_can_stop_it(tab, start_page, bus, target):
    bury(bus, "Broken", *numbered(range(20)))
    target.always(after=(answer := threading.Event()))
    web, first = start_page(SERVICEBUS_DRAIN_CONCURRENCY=2), Tab(tab.page.context.new_page())
    first.open(web, "dead-letters")
    first.press("Replay Broken")
    confirm(first, "Replay 20 dead letters")
    first.page.close()
    until(lambda: len(target.calls) == 2)

    tab.open(web, "dead-letters")
    tab.shows("Tried 0 of 20")
    expect(tab.button("Purge Broken")).to_be_disabled()
    tab.double_click("Stop", between=lambda: tab.shows("stopping"))
    answer.set()
    shows_soon(tab, web, "Replayed 2 of 20 dead letters")
    assert len(dead_ids(bus)) == 18 and len(target.calls) == 2


def test_a_purge_asks_first_and_its_backup_can_be_downloaded_with_a_token(tab, start_page, bus):
    bury(bus, "Broken", *numbered([1, 2]))
    bury(bus, "Other", *numbered([3]))
    web = start_page(tokens="s3cret")
    tab.open(web, "dead-letters?reason=Broken")
    tab.shows("BRIDGE_ADMIN_TOKENS")
    tab.page.get_by_label("Token").press_sequentially("wrong\n")
    tab.shows("does not know that token")
    tab.page.keyboard.type("s3cret")
    tab.press("Sign in")
    tab.press("Purge all of requests")
    tab.press("Go back")
    tab.dialog_is_gone()
    assert len(dead_ids(bus)) == 3
    tab.press("Purge all of requests")
    confirm(tab, "Purge 2 dead letters")
    shows_soon(tab, web, "Purged 2 of 2 dead letters", "None of these is left")
    tab.shows("Backups")
    with tab.page.expect_download() as download:
        tab.button("Download backup").press("Enter")
    saved = map(json.loads, download.value.path().read_text().splitlines())
    assert sorted(each["message_id"] for each in saved) == ["m1", "m2"] and dead_ids(bus) == ["m3"]
    tab.forgive("status of 401")


def test_html_stays_text_and_an_edited_body_is_replayed_under_its_correlation(
    tab, web, bus, target, tmp_path
):
    letter = ServiceBusMessage(
        HTML, message_id=HTML, correlation_id="order-7", application_properties={HTML: HTML, "version": 3}
    )
    bury(bus, HTML, letter, description=HTML)
    tab.open(web, "dead-letters")
    tab.rows.last.get_by_role("link").click()
    expect(tab.page.get_by_role("group", name="Body")).to_have_text(HTML)
    tab.shows(HTML + HTML, "version3")
    assert tab.main.locator("img, b").count() == 0 and fits_a_phone(tab)

    tab.press("Edit")
    editor = tab.page.get_by_label("New body")
    expect(editor).to_have_value(HTML)
    for body, outcome in (("{oops", "new body cannot be replayed"), ('{"n": 10.50}', "Replayed 1 of 1")):
        editor.fill(body)
        tab.tick()
        tab.button("Replay with this body…").press("Enter")
        expect(tab.dialog).to_contain_text(HTML)
        confirm(tab, "Replay 1 dead letter")
        shows_soon(tab, web, outcome)
    shows_soon(tab, web, "It is no longer in the dead-letter queue")
    [call], [backup] = target.calls, (tmp_path / ".sbridge").glob("*.jsonl")
    assert b"10.50" in call.content and "order-7" in call.headers.values()
    assert HTML in json.loads(backup.read_text()).values() and dead_ids(bus) == []


def test_a_deep_body_opens_and_control_characters_show_but_survive_an_edit(tab, web, bus):
    deep, reversing = "[" * 20_000 + "]" * 20_000, '{"n": "ab\u202ecd\x7f"}'
    bury(bus, "Broken", ServiceBusMessage(deep), ServiceBusMessage(reversing, message_id="m\x1b"))
    first, second = (each.sequence_number for each in bus.dead())
    tab.open(web, f"dead-letters/{first}")
    tab.shows("40 kB")
    tab.open(web, f"dead-letters/{second}")
    tab.shows(r"Dead letter m\u001b", r'"ab\u202ecd\u007f"')
    tab.press("Edit")
    expect(tab.page.get_by_label("New body")).to_have_value('{\n  "n": "ab\u202ecd\x7f"\n}')


def test_one_dead_letter_is_purged_and_a_conflict_is_replayed_as_new_only_if_asked(tab, web, bus, target):
    tab.open(web, "dead-letters")
    tab.shows("No dead letters")
    bury(bus, "CorrelationConflict", *numbered([1, 2]))
    tab.press("Read requests again")
    tab.follow("m1")
    tab.press("Edit")
    tab.press("Discard changes")
    for as_new, outcome in ((False, "1 failed again"), (True, "Replayed 1 of 1")):
        expect(tab.button("Replay…")).to_be_enabled()
        tab.button("Replay…").press("Enter")
        tab.dialog.get_by_role("checkbox").set_checked(as_new)
        confirm(tab, "Replay 1 dead letter")
        shows_soon(tab, web, outcome)
    tab.follow("All dead letters")
    tab.follow("m2")
    tab.press("Purge…")
    confirm(tab, "Purge 1 dead letter")
    shows_soon(tab, web, "Purged 1 of 1")
    assert target.posted() == [1] and dead_ids(bus) == []


@pytest.mark.parametrize(
    ("proxy", "words"),
    [
        (lambda call: call.fulfill(body="<html>Sign in</html>"), "something other than the service"),
        (lambda call: call.abort(), "cannot be reached"),
    ],
)
def test_behind_a_failing_proxy_no_action_is_called_done(tab, web, bus, tmp_path, proxy, words):
    bury(bus, "Broken", *numbered([1]))
    (tmp_path / ".sbridge").mkdir()
    (tmp_path / ".sbridge/dead-letters-1.jsonl").touch()
    for calls in ("**/pause", "**/start", "**/backups/*", "**/read"):
        tab.page.route(calls, proxy)
    for view, buttons in (
        ("routes", ["Pause requests"]),
        ("dead-letters", ["Purge Broken", "Purge 1 dead letter"]),
        ("dead-letters", ["Download dead-letters-1.jsonl"]),
        ("dead-letters", ["Read requests again"]),
    ):
        tab.open(web, view)
        for name in buttons:
            tab.button(name).press("Enter")
        tab.says("That may not have worked")
        tab.says(words)
        tab.press("Dismiss")
    tab.page.route("**/page/dead-letters", proxy)
    tab.tick()
    expect(tab.staleness).to_contain_text(words)
    assert dead_ids(bus) == ["m1"]
    tab.forgive("ERR_FAILED")


def test_one_search_leads_from_a_message_to_its_job_or_its_dead_letter(tab, start_page, bridge, bus, service):
    bridge.settings["BRIDGE_TARGET_URL"] = f"{service.url}/v1/jobs"
    bus.send(ServiceBusMessage('{"kind": "bill"}', correlation_id="order-1"))
    web = start_page(queue_url=service.url)
    steps = tab.page.locator(".story strong")
    tab.open(web, "message")
    tab.search(" order-1 ")
    expect(steps).to_have_text(["Sent", "Waiting"])
    replica = start_replica(bridge)
    until(lambda: bus.counts().completed)
    shows_soon(tab, web, "Accepted", "Ready")
    replica.stop()
    expect(steps).to_have_text(["Sent", "Accepted", "Ready"])
    [job] = service.jobs()
    tab.follow(short(job["job_id"]))
    tab.press("Cancel")
    tab.says("Cancelled the job")
    assert service.status(job["job_id"]) == "cancelled"

    tab.follow("Jobs")
    tab.search("m5")
    tab.follow("the search for messages")
    tab.shows("Nothing was found")
    bury(bus, "Broken", *numbered([5]), description=HTML)
    tab.follow("Search again")
    tab.shows(f"Broken: {HTML}")
    assert fits_a_phone(tab)
    tab.follow("Open the dead letter")
    expect(tab.title).to_have_text("Dead letter m5")
    assert all(url.startswith(web.url) for url in tab.requests)

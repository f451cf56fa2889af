"""Selecting, editing and replaying dead letters and managing their backups, by keyboard alone."""

import threading
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage
from playwright.sync_api import expect

from tests.admin.helpers import bury, dead_ids, numbered, order
from tests.support.target import Answer
from tests.web.tab import shows_soon

pytestmark = pytest.mark.bus(partitions=1)


def act(tab, name, accept):
    tab.by_keyboard(name)
    tab.by_keyboard(accept)
    tab.dialog_is_gone()


def test_a_field_or_a_reason_selects_exactly_itself(tab, start_page, bridge, bus, target, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    bury(bus, "Timeout", order(1, 7), order(2, 77), ServiceBusMessage("not JSON", message_id="m3"))
    bury(bus, "Timeout, retries exhausted", order(4, "7"), order(5, 8))
    bury(bus, "UTF", order(6, 9), description="order 6 is not UTF-8")
    tab.open(web := start_page(), "dead-letters")
    tab.shows("order # is not UTF-8")
    tab.search("customer=7")
    tab.shows("There is no field 'customer'")
    tab.search(" payload.customer = 7")
    act(tab, "Replay all of requests", "Replay 2 dead letters")
    shows_soon(tab, web, "Replayed 2 of 2", "where payload.customer = 7")
    assert sorted(target.posted()) == [1, 4]

    tab.by_keyboard("Show all dead letters")
    tab.by_keyboard("Timeout, retries exhausted 1")
    tab.shows("Reason Timeout, retries exhausted")
    act(tab, "Purge all of requests", "Purge 1 dead letter")
    shows_soon(tab, web, "Purged 1 of 1", "Backups")
    assert dead_ids(bus) == ["m2", "m3", "m6"]

    [backup] = Path(".sbridge").glob("*.jsonl")
    expect(tab.rows.last.locator("td")).to_contain_text(
        ["requests", f"Purge{web.read('audit')['actions'][0]['who']}", "1"]
    )
    act(tab, f"Delete {backup.name}", "Delete the backup")
    tab.says("Deleted the backup")
    assert not backup.exists() and web.read("audit")["actions"][0]["action"] == "delete"


def test_a_replay_says_what_holds_it_up(tab, web, bus, target):
    bury(bus, "Broken", *numbered([1]))
    target.always(429, headers={"Retry-After": "1"})
    tab.open(web, "dead-letters")
    act(tab, "Replay Broken", "Replay 1 dead letter")
    shows_soon(tab, web, "running", "asks for fewer requests (HTTP 429)")
    answer = threading.Event()
    target.script = lambda _: Answer(401, after=answer)
    shows_soon(tab, web, "running", "has not answered the latest POSTs yet")
    answer.set()
    shows_soon(tab, web, "1 failed again", "refuses the bridge's token (HTTP 401)")


def test_the_page_follows_the_routes_file_and_an_edit_is_kept_until_it_has_a_job(
    tab, start_page, bridge, bus, service
):
    route = (
        '[routes.r]\nqueue = "requests"\n'
        'rules = [{{ when = {{ type = "{}" }}, kind = "bill", args = "{{payload}}" }}]'
    )
    (file := Path("routes.toml")).write_text(route.format("Other"))
    bridge.settings |= {"BRIDGE_ROUTES_FILE": "routes.toml", "BRIDGE_TARGET_URL": f"{service.url}/v1/jobs"}
    bury(bus, "NoMatchingRule", order(1, 7, subject="Placed"))
    tab.open(web := start_page(queue_url=service.url), "dead-letters")
    tab.by_keyboard("m1")
    tab.by_keyboard("Edit")
    tab.page.get_by_label("New body").fill('{"customer": 8}')
    tab.page.go_back()
    tab.shows("You have an edit")
    tab.by_keyboard("Edit")
    expect(tab.page.get_by_label("New body")).to_have_value('{"customer": 8}')

    file.write_text("[routes.r")
    tab.by_keyboard("Replay with this body…")
    tab.says("the replay cannot start: routes.toml")
    file.write_text(route.format("Placed"))
    act(tab, "Replay with this body…", "Replay 1 dead letter")
    shows_soon(tab, web, "Replayed 1 of 1")
    tab.by_keyboard("Open its job")
    tab.shows("bill", '"customer": 8')
    tab.by_keyboard("API")
    tab.shows("The queue's API")
    tab.forgive("status of 409")

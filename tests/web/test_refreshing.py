"""The page keeps itself fresh without getting in its user's way."""

from playwright.sync_api import expect

from tests.support.processes import free_port
from tests.support.queue import RunningQueue, ids

_SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_typed_text_focus_scrolling_and_selection_survive(tab, service):
    job_ids = ids(service.bulk([{}] * 50))
    middle, last = (tab.rows.filter(has_text=job_ids[n][:8]) for n in (25, 0))
    search = tab.page.get_by_label("Job or correlation id")
    tab.open(service, "jobs")
    search.fill("half typ")
    tab.tick()
    expect(search).to_be_focused()

    last.locator("time").select_text()
    middle.evaluate("(row) => row.scrollIntoView()")
    service.advance(30)
    service.bulk([{"kind": "newer"}] * 3)  # which would push the last row off the page
    tab.tick()
    tab.shows("newer", "30 s ago")
    expect(search).to_have_value("half typ")
    assert tab.page.evaluate("getSelection().toString()") == "now"
    assert abs(middle.bounding_box()["y"]) < 2

    tab.page.evaluate("getSelection().removeAllRanges()")
    tab.tick()
    expect(last).to_have_count(0)


def test_focus_stays_on_a_row_that_changes_place(tab, service):
    service.bulk([{"concurrency": {"key": key}} for key in "aaabb"])
    tab.open(service, "keys")
    holder = tab.page.get_by_role("link", name=service.jobs()[3]["job_id"][:8])
    holder.focus()
    service.bulk([{"concurrency": {"key": "b"}}] * 5)
    tab.tick()
    expect(tab.page.get_by_role("rowheader")).to_have_text(["b", "a"])
    expect(holder).to_be_focused()


def test_it_rests_while_hidden_or_switched_off(tab, service):
    tab.open(service)
    tab.tick()
    tab.page.evaluate(_SET_HIDDEN, True)
    assert not tab.refresh_is_planned()
    service.add()
    tab.page.evaluate(_SET_HIDDEN, False)
    tab.shows("Ready 1")

    tab.page.get_by_label("Auto-refresh").uncheck()
    assert not tab.refresh_is_planned()


def test_an_outage_is_shown_and_heals_unaided(tab, sqlite_url):
    port, alert = free_port(), tab.page.get_by_role("alert")
    with RunningQueue(sqlite_url, port=port) as queue:
        queue.add()
        tab.open(queue)
        tab.shows("Ready 1")
    tab.tick()
    expect(alert).to_contain_text("the service cannot be reached")
    tab.shows("Ready 1")

    with RunningQueue(sqlite_url, port=port) as queue:
        queue.add()
        tab.tick()
        tab.shows("Ready 2")
        expect(alert).to_be_empty()
        tab.forgive("net::ERR_")

"""The page keeps itself fresh without getting in its user's way."""

from playwright.sync_api import expect

from tests.support.processes import free_port
from tests.support.queue import RunningQueue, ids
from tests.web.tab import short

_SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_typed_text_focus_and_scrolling_survive_and_a_selection_holds_the_view_openly(tab, service):
    job_ids = ids(service.bulk([{}] * 50))
    middle, last = (tab.rows.filter(has_text=short(job_ids[n])) for n in (25, 0))
    search = tab.page.get_by_role("searchbox")
    tab.open(service, "jobs")
    search.fill("half typ")
    tab.tick()
    expect(search).to_be_focused()

    last.locator("time").select_text()
    middle.evaluate("(row) => row.scrollIntoView()")
    service.advance(30)
    service.bulk([{"kind": "newer"}] * 3)  # which would push the last row off the page
    tab.tick()
    expect(tab.staleness).to_contain_text("updates wait while text is selected")
    assert tab.page.evaluate("getSelection().toString()") == "now"

    tab.page.evaluate("getSelection().removeAllRanges()")
    tab.tick()
    tab.shows("newer", "30 s ago")
    expect(last).to_have_count(0)
    expect(tab.staleness).to_be_empty()
    expect(search).to_have_value("half typ")
    assert abs(middle.bounding_box()["y"]) < 2


def test_a_row_that_leaves_the_filter_goes_even_if_it_has_the_focus(tab, service):
    service.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}]})
    tab.open(service, "batches?status=running")
    tab.button("Cancel").focus()
    service.run_next()
    tab.tick()
    expect(tab.rows).to_have_count(0)
    expect(tab.title).to_be_focused()


def test_back_restores_the_scroll_position_and_closes_a_dialog(tab, service):
    job_ids = ids(service.bulk([{}] * 50))
    tab.open(service, "jobs")
    link = tab.page.get_by_role("link", name=short(job_ids[10]))
    link.focus()
    scrolled = tab.page.evaluate("scrollY")
    link.press("Enter")
    tab.shows(job_ids[10])
    tab.page.go_back()
    expect(tab.rows).to_have_count(50)
    assert tab.page.evaluate("scrollY") == scrolled > 500

    tab.press("Cancel matching…")
    expect(tab.dialog).to_be_visible()
    tab.page.go_forward()
    tab.dialog_is_gone()
    assert service.counts() == {"ready": 50}


def test_a_proxy_that_hangs_or_answers_with_a_page_makes_the_view_stale(tab, service):
    tab.open(service)
    tab.tick()
    tab.page.route("**/page/overview", lambda route: None)
    tab.fire("refresh")
    tab.fire("slow")
    expect(tab.staleness).to_contain_text("waiting for the service")
    tab.fire("giveUp")
    expect(tab.staleness).to_contain_text("no answer came within 10 s")
    tab.page.route("**/page/overview", lambda route: route.fulfill(body="<h1>Sign in</h1>"))
    tab.tick()
    expect(tab.staleness).to_contain_text("something other than the service answered")


def test_focus_stays_on_a_row_that_changes_place(tab, service):
    service.bulk([{"concurrency": {"key": key}} for key in "aaabb"])
    tab.open(service, "keys")
    holder = tab.page.get_by_role("link", name=short(service.jobs()[3]["job_id"]))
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
    expect(tab.staleness).to_contain_text("auto-refresh is off")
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

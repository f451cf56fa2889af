"""What each view shows, in a real browser."""

import json

from playwright.sync_api import expect

from bridge.jobs.declaring.definition import JobDefinition
from tests.support.queue import Clock, RunningQueue, ids, ticket
from tests.web.tab import short

HTML = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def test_every_view_says_when_it_is_empty(tab, service):
    tab.open(service)
    tab.shows("No jobs yet", "No worker has called", "No job has succeeded")
    views = {
        "Jobs": "No jobs yet",
        "Keys": "No concurrency key",
        "Batches": "No batches",
        "Tenants": "No job with a tenant",
        "Recurring": "cron",
    }
    for name, words in views.items():
        tab.page.get_by_role("link", name=name, exact=True).press("Enter")
        tab.shows(words)
        expect(tab.page.get_by_role("heading", level=1)).to_be_focused()
        expect(tab.page.locator("[aria-current=page]")).to_have_text(name)
    for view, words in (("elsewhere", "no such view"), ("jobs/123", "No such job")):
        tab.open(service, view)
        tab.shows(words)
    tab.forgive("status of 404")
    tab.follow("API")
    tab.shows("The queue's API")


def test_html_stays_text_in_every_view_and_fits_a_phone(tab, service):
    member = {"kind": HTML, "queue": HTML, "args": {HTML: HTML}, "concurrency": {"key": HTML * 9}}
    batch = service.expect(202, "POST", "/v1/batches", {"jobs": [member] * 3, "metadata": {"note": HTML}})
    job = service.take(worker=HTML)
    service.fail(job, error=HTML, error_type=f"Type{HTML}", traceback=f"Traceback{HTML}", retry=False)
    job = service.take(worker=HTML, kinds=[HTML], queues=[HTML, "spare"])
    service.work(worker=HTML, progress=[ticket(job, fraction=0.4, note=HTML)])
    service.run(service.service.timer.note_workers())
    failed, running, blocked = ids(service.jobs())
    tab.page.set_viewport_size({"width": 340, "height": 700})

    views = {
        "": "spare",
        "jobs": f"40% · {HTML}",
        f"jobs/{failed}": f"Type{HTML}: {HTML}Traceback{HTML}",
        f"jobs/{running}": f"40% · {HTML}",
        "keys": "Busiest keys",
        f"jobs/{blocked}": "It is next in line",
        "batches": "33% · 1 of 3 ended · 1 failed",
        f"batches/{batch['batch_id']}": batch["batch_id"],
    }
    for view, words in views.items():
        tab.open(service, view)
        tab.shows(words, HTML)
        assert tab.main.locator("img, script").count() == 0
        assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
    assert all(url.startswith(service.url) for url in tab.requests)


def test_the_overview_shows_counts_age_chart_and_savings_in_light_and_dark(tab, service):
    service.bulk([{"coalesce": {}}] * 4 + [{}] * 2)
    service.run_next()
    service.fail(service.take(), retry=False)
    service.advance(125)
    tab.open(service)

    tab.shows("Oldest waiting job: 2 min 5 s", "Ready 1")
    expect(tab.page.get_by_role("img", name="1 succeeded and 1 failed in the last hour")).to_be_visible()
    expect(tab.rows.filter(has_text="coalesced").get_by_role("cell")).to_have_text(["3", "3"])
    light = tab.page.evaluate("getComputedStyle(document.body).backgroundColor")
    tab.page.emulate_media(color_scheme="dark")
    expect(tab.page.locator("body")).not_to_have_css("background-color", light)


def test_numbers_are_exact_and_huge_arguments_are_cut_but_can_be_downloaded(tab, service):
    args = b'{"id":12345678901234567891,"price":1.10,"odd":"a\\",{b","none":[],"many":[%b0]}' % (
        b"0," * 200_000
    )
    job_id = service.expect(202, "POST", "/v1/jobs", b'{"kind":"task","args":%b}' % args)["job_id"]
    service.fail(service.take(), error="x" + "\x01" * 300)  # the list cuts this in the middle of an escape
    tab.open(service, "jobs")
    tab.shows("Large: about 400 kB")
    tab.follow(short(job_id))

    tab.shows("This is only the start", "Its last attempt failed")
    shown = tab.page.get_by_role("group", name="Arguments").text_content()
    start = '{\n  "id": 12345678901234567891,\n  "price": 1.10,\n  "odd": "a\\",{b",\n  "none": [],\n'
    assert shown.startswith(start) and len(shown) < 100_000
    with tab.page.expect_download() as download:
        tab.press("Download")
    assert json.loads(download.value.path().read_text())["args"] == json.loads(args)


def test_waiting_jobs_and_recurring_jobs_say_when_they_go(tab, sqlite_url):
    jobs = {"task": JobDefinition(lambda: None, "0 10 * * *", kind="task", timezone="Europe/Berlin")}
    with RunningQueue(sqlite_url, clock=Clock(), jobs=jobs) as queue:
        limited = ids(queue.bulk([{"rate_limit": {"limit": 1, "per": 90}}] * 2))[1]
        queue.take(queues=["default"])
        queue.run(queue.service.timer.note_workers())
        views = {
            f"jobs/{limited}": "1 in 90 s lets it start in 90 s at the earliest",
            f"jobs/{queue.add(coalesce={'debounce': 20})}": "It is debounced, and falls due in 20 s",
            f"jobs/{queue.add(delay=7200)}": "falls due in 2 h",
            f"jobs/{queue.add(queue='far')}": "from the queue far",
            "recurring": "in 1 h2027-01-15 10:00:00 in Europe/Berlin",
        }
        for view, words in views.items():
            tab.open(queue, view)
            tab.shows(words)


def test_filters_pages_and_searches_have_addresses(tab, service):
    wanted = service.add(kind="rare", headers={"X-Correlation-Id": "order%20%231%2B2"})
    service.bulk([{}] * 52)
    search, kind = tab.page.get_by_role("searchbox"), tab.page.get_by_label("Kind")
    tab.open(service, "jobs")
    tab.follow("Older")
    expect(tab.rows).to_have_count(3)
    kind.select_option("task")
    expect(tab.rows).to_have_count(50)
    search.fill(" order #1+2 ")
    search.press("Enter")
    expect(tab.rows).to_have_count(1)
    expect(search).to_be_focused()

    tab.page.go_back()
    expect(kind).to_have_value("task")
    expect(search).to_have_value("")
    tab.page.go_forward()
    tab.page.reload()
    expect(search).to_have_value("order #1+2")
    tab.follow("rare")
    tab.shows(wanted)


def test_a_busy_key_leads_to_its_jobs_and_a_listed_id_is_found(tab, service):
    blocked = ids(
        service.bulk([{"concurrency": {"key": key}} for key in ("hot", "hot", "hot", "warm", "warm")])
    )[1]
    tab.open(service, "keys")
    tab.follow("hot")
    tab.shows("2 jobs")
    tab.search(tab.rows.last.locator("th code").inner_text())
    expect(tab.rows).to_have_count(1)
    expect(tab.button("Cancel matching…")).to_be_disabled()
    tab.follow("task")
    tab.shows(blocked)


def test_a_batch_is_found_by_its_metadata_which_its_view_shows_whole(tab, service):
    for album in ("first", "second"):
        sent = {"jobs": [{"kind": album}], "metadata": {"filler": "x" * 300, "album": album}}
        batch_id = service.expect(202, "POST", "/v1/batches", sent)["batch_id"]
    tab.open(service, "batches")
    tab.search("SECOND")
    expect(tab.rows).to_have_count(1)
    tab.follow(batch_id[-8:])
    tab.shows('"album": "second"')
    tab.follow("Show pending")
    expect(tab.rows).to_contain_text(["second"])

"""What the buttons do, in a real browser."""

from playwright.sync_api import expect

from bridge.queue.domain import bulk_actions
from tests.support.queue import ids, ticket

HTML = "<img src=x onerror=alert(1)>"


def calls(tab, ending):
    return sum(url.endswith(ending) for url in tab.requests)


def test_a_job_is_cancelled_and_retried_once_for_each_double_click(tab, service):
    job_id = service.add(delay=86_400)
    tab.open(service, f"jobs/{job_id}")
    for button, status in (("Cancel", "cancelled"), ("Retry", "scheduled")):
        place = tab.button(button).bounding_box()
        tab.double_click(button, lambda status=status: expect(tab.title).to_have_text(f"task {status}"))
        expect(tab.button(button)).to_be_disabled()
        expect(tab.button(button)).to_be_focused()
        tab.page.keyboard.press("Enter")
        tab.tick()
        assert tab.button(button).bounding_box() == place
        assert (service.status(job_id), calls(tab, button.lower())) == (status, 1)

    service.advance(86_400)
    service.run_next()
    tab.press("Cancel")
    tab.says("That did not work: a job that is succeeded cannot be cancelled")
    tab.forgive("status of 409")


def test_a_cancel_that_waits_says_so_and_a_job_that_finishes_first_keeps_its_result(tab, service):
    service.add()
    job = service.take(worker="w1")
    service.run(service.service.timer.note_workers())
    service.advance(40)
    tab.open(service, f"jobs/{job['job_id']}")
    tab.press("Cancel")
    tab.says("The cancel is waiting")
    tab.shows("cancelling", "has not called since the cancel", "the job ends in 20 s")

    service.work(finished=[ticket(job, ok=True, result="made it")])
    tab.tick()
    tab.shows("succeeded", "made it", "finished")
    expect(tab.button("Retry")).to_be_disabled()


def test_a_queue_is_paused_resumed_and_cleared_once_confirmed(tab, service):
    name = f"eu/west #1?{HTML}"
    service.bulk([{"queue": name}] * 2 + [{}])
    tab.open(service)
    for verb, paused in (("Pause", [name]), ("Resume", [])):
        button = f"{verb} {name}"
        tab.double_click(button, expect(tab.button(button)).to_be_disabled)
        tab.says(f"{verb}d {name}")
        tab.tick()
        assert service.read("/v1/stats")["paused"] == paused

    for key in ("Escape", "Enter"):  # the safe choice has the focus
        tab.button(f"Clear {name}").press("Enter")
        expect(tab.dialog).to_contain_text(f"Queue{name}Jobs2 ready")
        tab.page.keyboard.press(key)
        tab.dialog_is_gone()
        expect(tab.button(f"Clear {name}")).to_be_focused()
    tab.double_click(f"Clear {name}", expect(tab.dialog).to_be_visible)
    assert service.counts() == {"ready": 3}
    tab.press("Cancel 2 jobs")
    expect(tab.notice).to_have_text("Cancelled 2 jobs.")
    assert service.counts() == {"ready": 1, "cancelled": 2}


def test_a_button_that_a_refresh_has_just_moved_under_the_pointer_is_not_pressed(tab, service):
    service.add(queue="b")
    tab.open(service)
    tab.page.evaluate("performance.now = () => 0")
    tab.button("Pause b").hover()
    service.add(queue="a")
    tab.tick()
    tab.page.mouse.down()
    tab.page.mouse.up()
    tab.press("Pause b")
    tab.says("Paused b")
    assert service.read("/v1/stats")["paused"] == ["b"]


def test_a_bulk_retry_names_what_it_covers_and_covers_nothing_else(tab, service):
    *failed, cancelled = ids(service.bulk([{"kind": HTML}] * 4))
    service.post(f"/v1/jobs/{cancelled}/cancel")
    other = service.add()
    service.fail(*service.claim(), retry=False)
    tab.open(service, "jobs")
    tab.page.get_by_label("Kind").select_option(HTML)
    tab.shows("4 jobs")
    tab.button("Retry matching…").dblclick()
    expect(tab.dialog).to_contain_text(f"Kind{HTML}Jobs3 failed")
    expect(tab.dialog).to_contain_text("leaves out 1 cancelled")
    later = service.add(kind=HTML)
    service.fail(service.take(), retry=False)
    service.post(f"/v1/jobs/{failed[0]}/retry")
    tab.tick()
    tab.double_click("Retry 3 jobs", lambda: tab.says("Retried 2 jobs."))

    assert service.statuses([*failed, cancelled, other, later]) == [
        *["ready"] * 3,
        "cancelled",
        *["failed"] * 2,
    ]
    assert calls(tab, "jobs/retry") == 2


def test_a_bulk_cancel_covers_more_than_the_page_shows_progress_and_can_be_stopped(tab, service, monkeypatch):
    monkeypatch.setattr(bulk_actions, "_JOBS_PER_CALL", 25)
    service.bulk([{}] * 121 + [{"kind": "other"}])
    service.take()
    tab.open(service, "jobs?status=pending&kind=task")
    tab.shows("120 jobs")
    expect(tab.button("Retry matching…")).to_be_disabled()
    tab.press("Cancel matching…")
    expect(tab.dialog).to_contain_text("120 ready")
    held = []
    tab.page.route("**/v1/jobs/cancel", lambda route: held.append(route))
    tab.press("Cancel 120 jobs")
    tab.says("Cancelled 0 of 120 jobs")
    tab.press("Stop")
    tab.until(lambda: held)[0].continue_()
    tab.says("Stopped. Cancelled 25 jobs.")

    tab.page.unroute_all()
    tab.press("Cancel matching…")
    tab.press("Cancel 95 jobs")
    tab.says("Cancelled 95 jobs.")
    assert service.counts() == {"cancelled": 120, "running": 1, "ready": 1}


def test_a_batch_is_cancelled_once_confirmed(tab, service):
    batch_id = service.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}] * 4})["batch_id"]
    service.run_next()
    tab.open(service, "batches")
    expect(tab.page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "25")
    tab.double_click("Cancel", lambda: expect(tab.dialog).to_contain_text(batch_id[-8:]))
    tab.double_click("Cancel batch", lambda: tab.shows("3 cancelled"))
    expect(tab.rows).not_to_contain_text("failed")
    assert service.counts() == {"succeeded": 1, "cancelled": 3}
    assert calls(tab, "cancel") == 1


def test_no_action_takes_a_proxys_answer_or_silence_for_success(tab, service):
    batch_id = service.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}]})["batch_id"]
    [job_id] = ids(service.jobs())
    page = {"content_type": "text/html", "body": "<h1>Sign in</h1>"}
    calls_held = []
    tab.page.route("**/v1/**", lambda route: calls_held.append(route))
    for view, buttons, answer in (
        (f"jobs/{job_id}", ["Cancel"], page),
        (f"jobs/{job_id}", ["Download"], page),
        ("", ["Pause default"], {"json": {"ok": True}}),
        ("jobs", ["Cancel matching…"], page),
        (f"batches/{batch_id}", ["Cancel", "Cancel batch"], page),
        (f"batches/{batch_id}", ["Cancel", "Cancel batch"], None),
    ):
        tab.open(service, view)
        tab.tick()
        for button in buttons:
            tab.press(button)
        tab.until(lambda: calls_held)
        expect(tab.notice).to_have_text("Working…")
        if answer:
            calls_held.pop().fulfill(**answer)
        else:
            tab.fire("giveUp")
        cause = "something other than the service answered" if answer else "no answer came within 15 s"
        tab.says(f"That may not have worked: {cause}")
    tab.press("Dismiss")
    expect(tab.notice).to_be_empty()
    assert service.counts() == {"ready": 1}

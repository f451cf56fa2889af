"""What the buttons do, in a real browser."""

from playwright.sync_api import expect

from tests.support.queue import ids


def test_a_job_is_cancelled_and_retried_and_a_refusal_is_shown(tab, service):
    job_id = service.add()
    tab.open(service, f"jobs/{job_id}")
    for button, status in (("Cancel", "cancelled"), ("Retry", "ready")):
        tab.press(button)
        expect(tab.page.get_by_role("heading", level=1)).to_have_text(f"task {status}")
        assert service.status(job_id) == status

    service.run_next()
    tab.press("Cancel")
    expect(tab.notice).to_contain_text("a job that is succeeded cannot be cancelled")
    tab.forgive("status of 409")


def test_a_queue_is_paused_resumed_and_cleared_once_confirmed(tab, service):
    name = "eu/west #1?"
    service.bulk([{"queue": name}] * 2 + [{}])
    tab.open(service)
    for button, paused in (("Pause", [name]), ("Resume", [])):
        tab.press(f"{button} {name}")
        expect(tab.notice).to_contain_text(f"{button}d")
        assert service.read("/v1/stats")["paused"] == paused

    for key in ("Escape", "Enter"):  # the safe choice has the focus
        tab.page.get_by_role("button", name=f"Clear {name}").press("Enter")
        expect(tab.dialog).to_contain_text("2 jobs")
        tab.page.keyboard.press(key)
        expect(tab.dialog).to_be_hidden()
    tab.press(f"Clear {name}")
    assert service.counts() == {"ready": 3}
    tab.press("Clear queue")
    expect(tab.notice).to_have_text("Cancelled 2 jobs.")
    assert service.counts() == {"ready": 1, "cancelled": 2}


def test_a_bulk_action_covers_only_the_jobs_that_were_confirmed(tab, service):
    listed = ids(service.bulk([{}] * 3))
    service.fail(*service.claim(), retry=False)
    tab.open(service, "jobs?status=failed")
    tab.press("Retry 3 listed…")
    later = service.add()
    service.fail(service.take(), retry=False)
    service.post(f"/v1/jobs/{listed[0]}/retry")
    tab.tick()
    tab.press("Retry 3 jobs")

    expect(tab.notice).to_have_text("Retried 2 jobs. Skipped 1: a job that is ready cannot be retried.")
    assert service.statuses([*listed, later]) == ["ready", "ready", "ready", "failed"]
    tab.forgive("status of 409")


def test_a_batch_is_cancelled_once_confirmed(tab, service):
    service.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}] * 4})
    service.run_next()
    tab.open(service, "batches")
    expect(tab.page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "25")
    tab.press("Cancel")
    tab.press("Cancel batch")
    tab.shows("3 failed")
    assert service.counts() == {"succeeded": 1, "cancelled": 3}

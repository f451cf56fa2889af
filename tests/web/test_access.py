"""Who gets the page's files, and who gets its data."""

import pytest
from playwright.sync_api import expect

from tests.support.queue import RunningQueue

DATA = [
    f"/page/{view}" for view in ("overview", "jobs", "jobs/1", "keys", "batches", "batches/1", "recurring")
]
TOKENS = {"QUEUE_SUBMIT_TOKENS": "submit", "QUEUE_WORKER_TOKENS": "worker", "QUEUE_ADMIN_TOKENS": "s3cret"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_with_tokens_the_files_are_open_and_the_data_is_for_admins(sqlite_url):
    with RunningQueue(sqlite_url, **TOKENS) as queue:
        for path in ("/", "/page/static/app.js"):
            assert queue.request("GET", path).status_code == 200
        for path in DATA:
            queue.expect(401, "GET", f"{path}?token=s3cret")
            queue.expect(403, "GET", path, headers=bearer("submit"))
            queue.expect(403, "GET", path, headers=bearer("worker"))
        for verb in ("retry", "cancel"):
            queue.expect(403, "POST", f"/v1/jobs/{verb}", {"all": True}, bearer("worker"))
        queue.expect(200, "GET", DATA[0], headers=bearer("s3cret"))
        queue.expect(404, "GET", "/page/static/routes.py")
        queue.expect(401, "GET", "/page/static/..%2Foverview")


def test_without_tokens_other_sites_get_nothing_and_change_nothing(service):
    for path in ("/", *DATA):
        service.expect(403, "GET", path, headers={"Host": "other.example"})
        service.expect(403, "GET", path, headers={"Origin": "http://other.example"})
    for origin in ("http://other.example", "null"):
        service.expect(403, "POST", "/v1/queues/default/pause", headers={"Origin": origin})
    assert service.read("/v1/stats")["paused"] == []


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_the_policy_allows_no_inline_code_no_other_host_and_no_frame(service, path):
    headers = service.request("GET", path).headers
    policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert service.request("GET", DATA[0]).headers["Cache-Control"] == "no-store"


def test_signing_in_takes_an_admin_token_and_keeps_it_out_of_urls(tab, sqlite_url):
    with RunningQueue(sqlite_url, **TOKENS) as queue:
        job_id = queue.add(args={"note": "private"}, headers=bearer("submit"))
        tab.open(queue, f"jobs/{job_id}")
        field = tab.page.get_by_label("Token")
        for token, answer in (
            ("wröng€", "does not know"),
            ("worker", "not an admin"),
            (" s3cret ", "private"),
        ):
            expect(field).to_be_focused()
            expect(tab.main).not_to_contain_text("private")
            field.fill(token)
            field.press("Enter")
            tab.shows(answer)

        tab.page.reload()
        tab.press("Cancel")
        tab.shows("cancelled")
        assert not any("s3cret" in url for url in (*tab.requests, tab.page.url))
        assert tab.page.context.cookies() == []

        tab.press("Sign out")
        expect(field).to_be_visible()
        assert "private" not in tab.page.content()
        tab.forgive("status of 40")


def test_the_reference_needs_no_token_and_no_other_host(tab, sqlite_url):
    with RunningQueue(sqlite_url, **TOKENS) as queue:
        target = tab.page.locator(":target")
        tab.page.goto(f"{queue.url}/docs#post/v1/jobs/job_id/retry")
        expect(target).to_be_in_viewport()
        expect(target).to_contain_text("Role: admin")
        expect(target).to_contain_text("409")
        tab.shows("POST /v1/work", "Role: worker Takes WorkRequest. Answers 200 with WorkReply.")
        tab.follow("JobRequest")
        expect(target).to_contain_text("max_attempts")
        tab.page.set_viewport_size({"width": 340, "height": 700})
        assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert all(url.startswith(queue.url) for url in tab.requests)

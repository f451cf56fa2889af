"""Every route of both services, as each role."""

import re
from types import SimpleNamespace

import pytest
from azure.servicebus import ServiceBusMessage
from playwright.sync_api import expect

from bridge.queue.api.app import App
from bridge.web.service.app import PageApp
from tests.admin.helpers import bury
from tests.support.identity import USER, bearer
from tests.support.queue import RunningQueue, ticket
from tests.support.waiting import until

OPEN = {
    *("GET /", "GET /healthz", "GET /docs", "GET /page/static/{name}"),
    *("GET /page/sign-in", "POST /page/sign-in/begin", "POST /page/sign-in/finish"),
}
OPEN_ON_THE_QUEUE = {"GET /v1/ready", "GET /openapi.json"}
SUBMIT = {
    *("POST /v1/jobs", "POST /v1/jobs/bulk", "POST /v1/jobs/statuses", "POST /v1/signals"),
    *("GET /v1/jobs/{job_id}", "GET /v1/jobs/{job_id}/steps", "GET /v1/jobs/{job_id}/story"),
    *("POST /v1/batches", "GET /v1/batches/{batch_id}", "POST /v1/batches/{batch_id}/close"),
}
WORK = {"POST /v1/work", "GET /v1/jobs/{job_id}/attempts", "GET /v1/batches/{batch_id}/results"}
NOT_FOR_VIEWERS = {"GET /metrics", "GET /v1/batches/{batch_id}/results", "GET /page/backups/{name}"}


def calls_of(routes):
    for route in routes:
        if included := getattr(route, "original_router", None):
            yield from calls_of(included.routes)
        else:
            yield from (f"{method} {route.path}" for method in route.methods - {"HEAD"})


@pytest.fixture
def both(start_page, sqlite_url, issuer, bridge, bus, target, monkeypatch):
    """The queue and the page. All of users' data in them has the word `private`."""
    routes = {}
    for app in (App, PageApp):

        def remember(self, *given, app=app, build=app.__init__):
            build(self, *given)
            routes[app] = set(calls_of(self.api.routes))

        monkeypatch.setattr(app, "__init__", remember)
    admin = issuer.token("admin", preferred_username="the-page")
    with RunningQueue(sqlite_url, **issuer.settings) as queue:
        queue.http.headers.update(bearer(admin))
        batch_id = queue.expect(202, "POST", "/v1/batches", {"open": True, "metadata": {"private": 1}})[
            "batch_id"
        ]
        own = {"args": {"private": "private"}, "tenant": "private", "batch_id": batch_id}
        own |= {"concurrency": {"key": "private", "limit": 1}, "max_attempts": 1}
        jobs = [queue.add(**own) for _ in range(5)]
        queue.ask(ended := queue.take(), name="private", result="private")
        queue.work(progress=[ticket(ended, fraction=0.5, note="private")])
        queue.finish(ended, result="private")
        queue.fail(queue.take(), error="private", traceback="private")
        queue.ask(waiting := queue.take(), "signal", "private", signals=["private"], seconds=600)
        queue.suspend(waiting)
        queue.add(tenant="private too", delay=600)
        queue.post("/v1/jobs/cancel", {"tenant": "private too"})
        queue.http.headers.clear()

        data = {"application_properties": {"private": "private"}, "subject": "private"}
        bury(bus, "private", ServiceBusMessage("private", message_id="m1"), description="private")
        target.always(422, {"detail": "private"})
        bus.send(ServiceBusMessage('{"private": 1}', message_id="m2", correlation_id="c2", **data))
        replica = bridge.start()
        until(lambda: len(bus.dead()) == 2)
        replica.stop()
        page = start_page(queue_url=queue.url, queue_token=admin, access=issuer.settings)
        ids = {
            "job_id": jobs,
            "batch_id": [batch_id],
            "number": [each.sequence_number for each in bus.dead()],
        }
        yield SimpleNamespace(queue=queue, page=page, routes=routes, ids=ids)


def test_each_route_admits_only_its_roles(both, issuer):
    for service, routes in ((both.queue, both.routes[App]), (both.page, both.routes[PageApp])):
        is_queue = service is both.queue
        assert len(routes) > 15
        reads = {call for call in routes if call.startswith("GET")}
        for role, allowed in [
            (None, set()),
            ("unknown", set()),
            ("metrics", {"GET /metrics"}),
            ("submit", SUBMIT),
            ("worker", SUBMIT | WORK),
            ("viewer", reads - NOT_FOR_VIEWERS),
            ("admin", routes),
        ]:
            headers, refusal = bearer(role and issuer.token(role)), 403 if role else 401
            codes = {
                call: service.http.request(*call.split(), headers=headers).status_code for call in routes
            }
            expected = (allowed | OPEN | (OPEN_ON_THE_QUEUE if is_queue else set())) & routes
            assert {call for call, code in codes.items() if code != refusal} == expected, role


def test_a_viewer_gets_no_users_data_by_any_path(both, issuer):
    queries = {
        "/page/message": ["?search=c2", "?search=m1", *(f"?search={each}" for each in both.ids["job_id"])],
        "/v1/stories": [f"?search={each}" for each in both.ids["job_id"]],
        "/page/dead-letters": ["", "?reason=Rejected422"],
    }
    paths = set()
    for call in (both.routes[App] | both.routes[PageApp]) - OPEN - OPEN_ON_THE_QUEUE - NOT_FOR_VIEWERS:
        method, path = call.split()
        if method == "GET" and (name := re.search(r"{(\w+)}", path)):
            paths |= {
                path.replace(name[0], str(each)) + "?route=" * ("dead" in path) for each in both.ids[name[1]]
            }
        elif method == "GET":
            paths |= {path + query for query in queries.get(path, [""])}
    shown_to_admins = set()
    for service in (both.queue, both.page):
        for path in paths:
            admins, viewers = (
                service.http.get(path, headers=bearer(issuer.token(role))) for role in ("admin", "viewer")
            )
            assert viewers.status_code == admins.status_code, path
            assert "private" not in viewers.text, path
            shown_to_admins |= {path} if "private" in admins.text else set()
    assert len(shown_to_admins) > 20

    viewer = bearer(issuer.token("viewer"))
    for path in (
        "/v1/jobs?tenant=private",
        "/page/jobs?key=private",
        "/page/dead-letters?reason=private",
        "/page/dead-letters?where=subject=private",
    ):
        assert both.page.http.get(path, headers=viewer).status_code == 403
    found = both.page.http.get("/page/jobs?search=private", headers=viewer).json()
    assert found["jobs"] == []
    assert both.page.http.post("/v1/queues/default/pause", headers=viewer).status_code == 403


def test_a_viewer_can_open_every_view_and_has_no_button_that_acts(both, issuer, tab):
    tab.open(both.page)
    tab.page.get_by_label("Token").fill(issuer.token("viewer"))
    tab.page.keyboard.press("Enter")
    tab.shows("requests")
    tab.forgive("status of 401")
    views = {
        "overview": "default",
        "jobs": "succeeded",
        "keys": "hidden",
        "tenants": "hidden",
        "batches": "open",
        "audit": "Cancel",
    }
    views |= {f"jobs/{each}": "task" for each in both.ids["job_id"]}
    views |= {"dead-letters": "Rejected422", "dead-letters?route=&reason=Rejected422": "m2"}
    views |= {f"dead-letters/{each}?route=": "Why it was" for each in both.ids["number"]}
    views |= {"message?search=c2": "Rejected422", f"batches/{both.ids['batch_id'][0]}": "open"}
    for view, text in views.items():
        tab.page.goto("about:blank")
        tab.open(both.page, view)
        tab.shows(text)
        assert not re.search(r"private|null|undefined|NaN", tab.main.inner_text()), view
        acting = re.compile("Cancel|Retry|Pause|Clear|Purge|Replay|Edit")
        expect(tab.page.get_by_role("button", name=acting)).to_have_count(0)


def test_the_page_acts_in_its_users_name_and_lists_both_trails(both, issuer, tab):
    page, job_id = both.page, both.ids["job_id"][-1]
    page.http.headers.update(bearer(issuer.token("admin")) | {"Sbridge-On-Behalf-Of": "someone-else"})
    page.http.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()
    page.post("routes/pause", route="", paused=True)
    page.read("dead-letters")
    purge = page.post("operations", verb="purge", route="", reason="Rejected422")
    page.post(f"operations/{purge['id']}/start")
    page.ended_operations()

    until(lambda: page.read("audit")["actions"][0]["count"])
    trail = page.read("audit")["actions"]
    assert [(each["who"], each["via"], each["action"], each["count"]) for each in trail[:3]] == [
        (USER, None, "purge", 1),
        (USER, None, "pause", None),
        (USER, "the-page", "cancel", 1),
    ]
    assert [each["who"] for each in page.read(f"jobs/{job_id}")["actions"]] == [USER]
    [route] = page.read("message", search="c2")["routes"]
    assert any(each["stage"] == "action" and USER in each["detail"] for each in route["story"][0]["below"])

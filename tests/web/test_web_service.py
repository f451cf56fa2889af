"""`sbridge web` over HTTP: who may call it, what it passes on to the queue, and what it asks of the bus."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from bridge import BridgeError
from bridge.drain.bus.peeker import Peeker
from bridge.web.service.server import listen_for_page
from bridge.web.service.settings import WebSettings, queue_connection
from bridge.web.service.state import RoutesSource
from tests.admin.helpers import bury, dead_counts, dead_ids, numbered
from tests.support.processes import free_port
from tests.support.queue import RunningQueue
from tests.support.waiting import PATIENCE, until
from tests.web.page_service import RunningPage
from tests.web.test_access import bearer

DATA = [
    f"/page/{view}" for view in ("routes", "dead-letters", "dead-letters/1", "message", "backups/a", "jobs")
]
ACTIONS = ["/page/routes/pause", "/page/operations", "/page/operations/a/start", "/v1/queues/a/pause"]


@pytest.fixture
def peeks(monkeypatch):
    """Has an item for each time that a walk through an entity begins."""
    begun, messages = [], Peeker.messages
    monkeypatch.setattr(Peeker, "messages", lambda *given: begun.append(given) or messages(*given))
    return begun


def test_with_tokens_only_the_files_and_the_health_check_are_open(start_page, service):
    web = start_page(tokens="one, two", queue_url=service.url)
    for path in ("/", "/healthz", "/page/static/routes.js"):
        assert web.http.get(path, headers={"Host": "bridge.example"}).status_code == 200
    for method, path in [*(("GET", each) for each in DATA), *(("POST", each) for each in ACTIONS)]:
        for headers in ({}, bearer("three")):
            assert web.http.request(method, f"{path}?token=one", headers=headers).status_code == 401
    assert web.http.get("/page/jobs", headers=bearer("two")).status_code == 200
    policy = "Content-Security-Policy"
    assert web.http.get("/").headers[policy] == service.request("GET", "/").headers[policy]


def test_without_tokens_it_serves_only_this_machine_and_its_own_origin(web):
    for headers in ({"Host": "other.example"}, {"Origin": "http://other.example"}):
        assert web.http.get("/page/routes", headers=headers).status_code == 403
        assert (
            web.http.post(ACTIONS[0], json={"route": "", "paused": True}, headers=headers).status_code == 403
        )
    assert not web.read("routes")["routes"][0]["ledger"]["status"]["paused"]
    with pytest.raises(BridgeError, match="set BRIDGE_ADMIN_TOKENS"):
        listen_for_page(WebSettings.load(BRIDGE_ADMIN_TOKENS=" , "), "0.0.0.0", 0)


def test_bad_input_is_refused_and_changes_nothing(web, bus):
    bury(bus, "Broken", *numbered([1]))
    web.read("dead-letters")
    web.post("operations", 422, verb="purge", route="", groups="misspelt")
    web.post("operations", 422, verb="replay", route="", body="{}")
    for chosen in ({"route": "other"}, {"route": "", "group": ""}, {"route": "", "reason": ""}):
        web.post("operations", 404, verb="purge", **chosen)
    web.post("operations/unknown/start", 404)
    web.post("operations", 413, body="x" * 5_000_000)
    in_chunks = web.http.post("/page/operations", content=iter([b" " * 1_000_000] * 5))
    assert (in_chunks.status_code, in_chunks.json()["detail"]) == (413, "body: larger than 4 MiB")
    for name in ("ledger.db", "..%2Fledger.db"):
        assert web.http.get(f"/page/backups/{name}").status_code == 404
    assert dead_ids(bus) == ["m1"]


def test_only_the_pages_calls_reach_the_queue_and_with_its_own_token(start_page, sqlite_url):
    assert queue_connection() is None
    with RunningQueue(sqlite_url, QUEUE_ADMIN_TOKENS="s3cret") as queue:
        job_id = queue.add(headers=bearer("s3cret"))
        web = start_page(queue_url=queue.url, queue_token="s3cret")
        assert web.read("jobs", status="ready")["total"] == 1
        assert web.http.post("/v1/queues/a%2Fb%20%C3%A9/pause").json()["paused"]
        assert web.http.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
        assert web.http.get("/page/jobs/none").json()["detail"] == "no such job"
        for path in ("jobs", "work", "queues/default/clear"):
            assert web.http.post(f"/v1/{path}", json={"kind": "task"}).status_code == 404
        assert web.http.get(f"/v1/jobs/{job_id}%2Fattempts").status_code == 404

        refused = start_page(queue_url=queue.url, queue_token="wrong").http.get("/page/jobs")
        assert refused.status_code == 502 and "check QUEUE_TOKEN" in refused.text
    down = web.http.get("/page/overview")
    assert down.status_code == 502 and "cannot reach the queue" in down.text and "s3cret" not in down.text
    assert web.read("routes")["routes"][0]["bus"]["error"] is None


@pytest.mark.bus(partitions=1)  # a peek of several may miss a dead letter, which is then read again
def test_tabs_share_their_reads_of_the_bus_and_spend_no_delivery(web, bus, peeks):
    bury(bus, "Broken", *numbered(range(5)))
    bus.send(*numbered([9]))
    before = bus.counts().deliveries, dead_counts(bus).deliveries
    number = bus.dead()[0].sequence_number
    views = ["routes", "dead-letters", f"dead-letters/{number}", "message?search=m9"]

    def refresh(tabs):
        del peeks[:]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda view: web.http.get(f"/page/{view}").raise_for_status(), views * tabs))
        return len(peeks)

    assert (
        refresh(tabs=8) <= 7
    )  # two counts, the index, one dead letter, the search and its look for new ones
    assert refresh(tabs=8) == 0
    for _ in range(2):
        web.clock.now += 4
        assert refresh(tabs=1) == 0
    web.clock.now += 4
    assert 3 <= refresh(tabs=8) <= 5  # the counts and the index, and what may have joined the dead letters
    assert (bus.counts().deliveries, dead_counts(bus).deliveries) == before


def test_reading_ends_with_the_last_tab_and_goes_on_with_the_next(web, bus, monkeypatch):
    bury(bus, "Broken", *numbered(range(5)))
    messages = Peeker.messages

    async def hanging_after_three(peeker, start):
        monkeypatch.setattr(Peeker, "messages", messages)
        for message in [each async for each in messages(peeker, start)][:3]:
            yield message
        web.clock.now += 60
        await asyncio.Event().wait()

    monkeypatch.setattr(Peeker, "messages", hanging_after_three)
    [first], [second] = (web.read("dead-letters")["routes"] for _ in range(2))
    assert (first["total"], first["complete"], first["reading_for"]) == (3, False, None)
    assert (second["total"], second["complete"]) == (5, True)
    assert web.read("dead-letters", cursor=3)["routes"][0]["messages"] == second["messages"][3:]


def test_a_search_ends_with_its_tab(start_page, monkeypatch):
    begun, ended = threading.Event(), threading.Event()

    async def endless(*_, dead):
        begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    monkeypatch.setattr("bridge.admin.trace.search_bus", endless)
    web = start_page(patience=0, watched=0.05)
    until(lambda: web.read("message", search="m1") and begun.is_set())
    web.clock.now += 1
    until(ended.is_set)


def test_one_operation_runs_on_a_route_and_starting_it_twice_starts_one(web, bus, target):
    bury(bus, "Broken", *numbered(range(3)))
    target.always(after=(answer := threading.Event()))
    web.read("dead-letters")
    first, second = (web.post("operations", verb=verb, route="")["id"] for verb in ("replay", "purge"))
    for _ in range(2):
        web.post(f"operations/{first}/start")
    assert "a replay is running" in web.post(f"operations/{second}/start", 409)["detail"]
    answer.set()
    [done] = web.ended_operations()
    assert web.post(f"operations/{first}/start")["removed"] == done["removed"] == len(target.calls) == 3


def start_replay(http):
    until(lambda: http.get("/page/dead-letters").json()["routes"][0]["complete"])
    plan = http.post("/page/operations", json={"verb": "replay", "route": ""}).json()
    http.post(f"/page/operations/{plan['id']}/start").raise_for_status()


def test_on_sigterm_the_posts_under_way_finish_and_no_others_begin(sbridge, bridge, bus, target):
    bury(bus, "Broken", *numbered(range(20)))
    target.always(after=(answer := threading.Event()))
    port = free_port()
    process = sbridge.start("web", "--port", port, **bridge.settings, SERVICEBUS_DRAIN_CONCURRENCY=2)
    until(lambda: "web_listening" in process.stdout + process.stderr)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False) as http:
        start_replay(http)
        until(lambda: len(target.calls) == 2)
        process.popen.terminate()
        until(lambda: http.get("/page/dead-letters").json()["operations"][0]["stopping"])
        assert "shutting down" in http.post("/page/operations", json={"verb": "purge", "route": ""}).text
    answer.set()
    assert process.code == 0
    assert len(target.calls) == 2
    assert sorted(dead_ids(bus)) == sorted(f"m{n}" for n in range(20) if n not in target.posted())


def test_a_shutdown_releases_what_a_hanging_target_holds_and_a_rerun_doubles_nothing(
    bridge, start_page, bus, target
):
    bury(bus, "Broken", *numbered(range(3)))
    target.always(after=threading.Event())
    with closing(RunningPage(RoutesSource(bridge.load_routes, None), finish=0)) as first:
        start_replay(first.http)
        until(lambda: len(target.calls) == 3)
    until(lambda: dead_counts(bus).locked == 0)
    assert [each.delivery_count for each in bus.dead()] == [0] * 3

    target.always()
    start_replay((second := start_page()).http)
    assert second.ended_operations()[0]["removed"] == len(target.jobs) == 3


def test_a_purge_that_cannot_save_removes_nothing(web, bus, tmp_path):
    bury(bus, "Broken", *numbered([1]))
    (tmp_path / ".sbridge").touch()
    web.read("dead-letters")
    web.post(f"operations/{web.post('operations', verb='purge', route='')['id']}/start")
    assert "cannot write the backup" in web.ended_operations()[0]["error"]
    assert dead_ids(bus) == ["m1"]


def test_a_bus_that_hangs_holds_up_neither_the_ledger_nor_a_pause(start_page, bus):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = bus.connection_string.replace(str(bus.port), str(silent.getsockname()[1]))
        web = start_page(SERVICEBUS_CONNECTION_STRING=address, patience=0, clock=time.monotonic)
        web.post("routes/pause", route="", paused=True)

        def shown_while_the_bus_is_read():
            [route] = web.read("routes")["routes"]
            return route["ledger"]["status"] and route["bus"]["reading_for"] and route

        route = until(shown_while_the_bus_is_read)
        assert route["ledger"]["status"]["paused"] and route["bus"]["status"] is None


def test_with_the_ledger_down_the_bus_is_still_read_and_nothing_goes_unrecorded(start_page, bus):
    bury(bus, "Broken", *numbered([1]))
    web = start_page(BRIDGE_DATABASE_URL=f"postgresql://me:s3cret@127.0.0.1:{free_port()}/ledger")
    [route] = web.read("routes")["routes"]
    assert "BRIDGE_DATABASE_URL" in route["ledger"]["error"] and "s3cret" not in str(route)
    assert route["bus"]["status"]["dead_letters"] == web.read("dead-letters")["routes"][0]["total"] == 1
    [found] = web.read("message", search="m1")["routes"]
    assert found["errors"] and found["story"][0]["below"][-1]["what"] == "dead-lettered"
    assert "cannot start" in web.post("operations", 409, verb="replay", route="")["detail"]
    web.post(f"operations/{web.post('operations', verb='purge', route='')['id']}/start")
    assert "audit trail" in web.ended_operations()[0]["error"] and dead_ids(bus) == ["m1"]


def test_dead_letters_are_read_at_a_pace_and_not_again_without_a_cause(start_page, bridge, start_bus):
    bus = bridge.use(start_bus())
    bury(bus, "Broken", *numbered(range(1, 301)))
    web, began = start_page(peeks=200), time.monotonic()

    def peeked():
        web.clock.now += 10
        web.read("routes"), web.read("dead-letters")
        return bus.operations()["peek"]

    until(lambda: web.read("dead-letters")["routes"][0]["total"] == 300)
    assert bus.operations()["peek"] <= 200 * (time.monotonic() - began + 0.5)
    assert web.read("routes")["routes"][0]["bus"]["status"]["dead_letters"] == 300
    peeked()  # the part that was new is read once more
    before = peeked()
    assert 0 < [peeked() for _ in range(6)][-1] - before < 50  # in a minute of the page's clock

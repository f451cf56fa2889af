import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from bridge.queue.api.request_limit import RequestLimit
from bridge.queue.settings import QueueSettings
from tests.support.queue import Clock, ticket

TOKENS = {"QUEUE_SUBMIT_TOKENS": "one, two", "QUEUE_WORKER_TOKENS": "worker", "QUEUE_ADMIN_TOKENS": "admin"}
FOR_SUBMITTERS = {
    "POST /v1/jobs",
    "POST /v1/jobs/bulk",
    "POST /v1/jobs/statuses",
    "GET /v1/jobs/{job_id}",
    "GET /v1/jobs/{job_id}/steps",
    "GET /v1/jobs/{job_id}/story",
    "POST /v1/signals",
    "POST /v1/batches",
    "GET /v1/batches/{batch_id}",
    "POST /v1/batches/{batch_id}/close",
}
FOR_WORKERS = {
    "POST /v1/work",
    "GET /v1/jobs/{job_id}/attempts",
    "GET /v1/batches/{batch_id}/results",
}


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def test_every_route_needs_its_role(start):
    queue = start(**TOKENS, QUEUE_METRICS_TOKENS="scraper")
    routes = {
        f"{method.upper()} {path}"
        for path, each in queue.read("/openapi.json")["paths"].items()
        for method in each
    }
    for token, refusal, allowed in [
        (None, 401, set()),
        ("mistyped", 401, set()),
        ("scraper", 403, {"GET /metrics"}),
        ("two", 403, FOR_SUBMITTERS),
        ("worker", 403, FOR_SUBMITTERS | FOR_WORKERS),
        ("admin", 403, routes),
    ]:
        codes = {route: queue.request(*route.split(), headers=bearer(token)).status_code for route in routes}
        assert {route for route, code in codes.items() if code != refusal} == allowed | {
            "GET /v1/ready",
            "GET /healthz",
        }


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 202),
        ({"Host": "[::1]:8080"}, 202),
        ({"Host": "elsewhere.invalid"}, 403),
        ({"Host": "127.0.0.1.elsewhere.invalid"}, 403),
        ({"Origin": "http://elsewhere.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
    ],
)
def test_without_tokens_only_this_machine_may_call(any_queue, headers, code):
    any_queue.submit(headers, code)
    assert len(any_queue.jobs()) == (code == 202)


def test_the_docs_describe_the_bodies_of_the_hot_routes(any_queue):
    assert any_queue.request("GET", "/docs").status_code == 200
    reply = any_queue.request("GET", "/openapi.json")
    named = set(re.findall(r"#/components/schemas/([\w-]+)", reply.text))
    assert (
        {"JobRequest", "WorkRequest", "Concurrency"} <= named <= reply.json()["components"]["schemas"].keys()
    )


def test_racing_submits_get_exactly_their_own_token_s_budget(start):
    queue = start(**TOKENS, OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW=50, OPENAPI_RATE_LIMIT_WINDOW_SECONDS=3600)

    def code(token):
        return token, queue.request("POST", "/v1/jobs", {"kind": "task"}, bearer(token)).status_code

    with ThreadPoolExecutor(16) as pool:
        codes = Counter(pool.map(code, ["one", "one", "one", "one", "two", "mistyped"] * 40))
    assert codes == {("one", 202): 50, ("one", 429): 110, ("two", 202): 40, ("mistyped", 401): 40}
    queue.expect(429, "POST", "/v1/batches", {}, bearer("one"))
    queue.expect(200, "POST", "/v1/jobs/statuses", {"job_ids": []}, bearer("one"))


def test_the_window_slides_and_a_refusal_spends_nothing():
    clock = Clock(0)
    limit = RequestLimit(2, 10, clock)
    for clock.now, wait in [(0, None), (6, None), (7.5, "3"), (9.9, "1"), (10, None), (10, "6")]:
        refusal = limit.charge().refusal
        assert (refusal and refusal.headers["Retry-After"]) == wait


def test_only_submit_tokens_are_limited(start):
    queue = start(**TOKENS, OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW=1, OPENAPI_RATE_LIMIT_WINDOW_SECONDS=3600)
    for token, second in [("one", 429), ("worker", 202), ("admin", 202)]:
        queue.submit(bearer(token))
        queue.submit(bearer(token), second)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/jobs", {"kind": "task"}),
        ("/v1/jobs/bulk", {"jobs": [{"kind": "task"}] * 2}),
        ("/v1/batches", {}),
    ],
)
def test_a_repeat_is_free_and_is_answered_past_the_limit(start, path, body):
    queue = start(**TOKENS, OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW=2, OPENAPI_RATE_LIMIT_WINDOW_SECONDS=3600)
    replies = [
        queue.request("POST", path, body, bearer("one") | {"Idempotency-Key": key}) for key in "aaabca"
    ]
    assert [reply.is_success for reply in replies] == [True, True, True, True, False, True]
    assert replies[4].json()["code"] == "too_many_requests"
    assert replies[5].json() == replies[0].json()


@pytest.mark.parametrize(
    ("settings", "limited"),
    [
        ({}, False),
        ({"OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW": 2000}, True),
        (TOKENS, True),
        (TOKENS | {"OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW": 0}, False),
    ],
)
def test_when_requests_are_limited(settings, limited):
    assert QueueSettings.load(**settings).limits_requests is limited


def test_only_workers_and_admins_see_the_arguments_of_a_coalescing_job(start):
    queue = start(**TOKENS)
    own = queue.submit(bearer("one"), args={"note": "own"})["job_id"]
    for token in ("one", "two"):
        shared = queue.submit(bearer(token), args={"note": token}, coalesce={"mode": "collect"})["job_id"]

    def seen(job_id, token):
        job = queue.expect(200, "GET", f"/v1/jobs/{job_id}", headers=bearer(token))
        return job["args"], len(job["calls"])

    assert seen(own, "one") == ({"note": "own"}, 0)
    assert seen(shared, "two") == ({}, 0)
    assert seen(shared, "worker") == seen(shared, "admin") == ({"note": "one"}, 2)


def test_a_submit_token_sees_no_traceback_and_a_worker_token_submits_children(start):
    queue = start(**TOKENS)
    queue.http.headers.update(bearer("worker"))
    job_id = queue.add(coalesce={}, traceparent=f"00-{1:032x}-{1:016x}-01", tracestate="a=private")
    queue.work(finished=[ticket(queue.take(), ok=False, traceback="private")])
    assert queue.job(job_id)["traceback"] == "private"
    queue.http.headers.update(bearer("one"))
    assert "private" not in str([queue.job(job_id), queue.post("/v1/jobs/statuses", {"job_ids": [job_id]})])

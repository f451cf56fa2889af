"""Many requests in one POST: when the bridge does that, and what it does when such a POST fails."""

import asyncio
import json
from contextlib import closing

import httpx
import pytest
from azure.servicebus import ServiceBusMessage
from structlog.testing import capture_logs

from bridge.drain.target.bulk import BulkPoster, Unanswered
from tests.drain.target.test_target import opened, request
from tests.support.bridge import message
from tests.support.deliveries import on_route
from tests.support.queue import RunningQueue
from tests.support.target import Answer, Target, accept_bulks
from tests.support.waiting import until

pytestmark = pytest.mark.anyio

OFFER = '<jobs/bulk>; rel="bulk"'


async def post_in_bulk(target, requests, **settings):
    async with opened(target, **settings) as client:
        poster = BulkPoster(client, f"{target.url}/bulk", asyncio.Semaphore(2), lambda: True)
        return await asyncio.gather(*(poster.post(each, lambda: None) for each in requests))


async def test_each_member_of_a_bulk_has_its_own_key_order_and_reply(target):
    results = [{"code": 202, "job_id": "a"}, {"code": 422, "detail": "no", "error_code": "too_large"}]
    target.always(200, {"results": results})
    own = request(2, content=b'{"idempotency_key": "mine"}', own_fields=frozenset({"idempotency_key"}))
    replies = await post_in_bulk(target, [request(1), own, request(3, is_signal=True)])
    assert target.calls[-1].body["jobs"] == [
        {"n": 1, "idempotency_key": "key-1", "job_order": "1000-1", "correlation_id": "order 1/é"},
        {"idempotency_key": "mine", "job_order": "1000-2", "correlation_id": "order 2/é"},
    ]
    assert replies.pop() == Unanswered()
    assert [(reply.status, reply.content) for reply in replies] == [
        (202, b'{"job_id":"a"}'),
        (422, b'{"detail":"no","code":"too_large"}'),
    ]


async def test_requests_share_a_bulk_post_only_if_their_headers_agree(target):
    requests = [request(n, header_fields={"subject": "ab"[n % 2]}) for n in range(4)]
    await post_in_bulk(target, requests, BRIDGE_TARGET_HEADERS={"X-Tenant": "{subject}"})
    posts = {call.headers["X-Tenant"]: [job["n"] for job in call.body["jobs"]] for call in target.calls}
    assert posts == {"a": [0, 2], "b": [1, 3]}


async def test_a_bulk_holds_a_hundred_at_most(target):
    target.script = accept_bulks
    replies = await post_in_bulk(target, map(request, range(250)))
    assert sorted(len(call.body["jobs"]) for call in target.calls) == [50, 100, 100]
    assert {reply.status for reply in replies} == {202}


async def test_a_lone_request_is_posted_on_its_own(target):
    assert (await post_in_bulk(target, [request()]), target.calls) == ([Unanswered()], [])


@pytest.mark.parametrize(
    ("answer", "may_have_job"),
    [
        (Answer(422), False),
        (Answer(403), False),
        (Answer(503), True),
        (Answer(hang_up=True), True),
        *(
            (Answer(200, each), True)
            for each in (b"ok", [], {"results": [{"code": 202}]}, {"results": [1, 2]})
        ),
    ],
)
async def test_a_bulk_without_a_result_for_each_is_no_verdict_on_its_members(target, answer, may_have_job):
    target.script = lambda call: answer
    assert await post_in_bulk(target, [request(1), request(2)]) == [Unanswered(may_have_job)] * 2


async def test_a_members_refusal_has_our_secrets_blanked(target):
    target.always(200, {"results": [{"code": 422, "detail": "the-token"}] * 2})
    replies = await post_in_bulk(target, [request(1), request(2)], BRIDGE_TARGET_TOKEN="the-token")
    assert {reply.content for reply in replies} == {b'{"detail":"***"}'}


def drained(bridge, bus, target, link, on_bulk=accept_bulks, **settings):
    """Returns the paths that were called for 200 messages."""
    target.script = lambda call: on_bulk(call) if "bulk" in call.path else Answer(headers={"Link": link})
    bus.send(*map(message, range(200)))
    replica = bridge.start(SERVICEBUS_DRAIN_MAX_MESSAGES=1000, **settings)
    until(lambda: not bus.counts().active)
    assert not (bus.counts().dead_lettered or replica.route.intake.gate.is_shut)
    return [call.path for call in target.calls]


def test_an_offer_is_taken_with_the_query_of_the_targets_url(bridge, bus, target):
    paths = drained(bridge, bus, target, OFFER, BRIDGE_TARGET_URL=f"{target.url}?key=k")
    assert (paths[0], set(paths)) == ("/v1/jobs?key=k", {"/v1/jobs?key=k", "/v1/jobs/bulk?key=k"})
    sent = [job["n"] for call in target.calls for job in call.body.get("jobs", [call.body])]
    assert sorted(sent) == list(range(200))


@pytest.mark.parametrize(
    ("link", "settings"),
    [
        ('<jobs/bulk>; rel="next"', {}),
        ('<http://127.0.0.1:{other}/bulk>; rel="bulk"', {}),
        (OFFER, {"BRIDGE_TARGET_RATE_LIMIT": 1000}),
    ],
)
def test_each_message_has_its_own_post_otherwise(bridge, bus, target, link, settings):
    with closing(Target()) as other:
        link = link.format(other=httpx.URL(other.url).port)
        assert (drained(bridge, bus, target, link, **settings), other.calls) == (["/v1/jobs"] * 200, [])


@pytest.mark.parametrize("status", [401, 403, 404, 405, 413, 429, 502, 503])
def test_a_gateway_that_refuses_the_bulk_path_is_no_outage(bridge, bus, target, status):
    paths = drained(bridge, bus, target, OFFER, lambda call: Answer(status, headers={"Retry-After": "2"}))
    assert paths.count("/v1/jobs") == len(target.jobs) == 200
    assert 0 < paths.count("/v1/jobs/bulk") < 50


def test_a_key_in_use_after_a_lost_bulk_answer_is_no_rejection(bridge, bus, target):
    in_use = set()

    def script(call):
        if "bulk" in call.path:
            in_use.update(job["n"] for job in call.body["jobs"])
            return Answer(hang_up=True)
        return Answer(409) if call.body["n"] in in_use else None

    target.script = script
    bus.send(*map(message, range(20)))
    counts = bridge.drain(BRIDGE_TARGET_BULK_URL=f"{target.url}/bulk")
    assert in_use & set(target.posted()) and "dead_lettered" not in counts


def test_a_split_message_is_kept_if_the_gate_shuts_after_its_bulk_call_failed(bridge, bus, target):
    async def submit(route):
        def fail_and_stop(_):
            route.intake.stopping = True
            return Answer(503)

        target.script = fail_and_stop
        return await route.submitter.submit(await route.reader.read(bus.active()[0]))

    bus.send(ServiceBusMessage('{"items": [1, 2, 3]}'))
    rules = [{"kind": "ship", "for_each": "{payload.items}", "args": {"n": "{item}"}}]
    verdict = on_route(bridge, submit, rules=rules, BRIDGE_TARGET_BULK_URL=f"{target.url}/bulk")
    assert [call.path for call in target.calls] == ["/v1/jobs/bulk"]
    assert (verdict.outcome, verdict.unknown) == ("withheld", True)


def test_our_queue_offers_it(bridge, bus, tmp_path):
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue, capture_logs() as logs:
        bus.send(*(ServiceBusMessage(json.dumps({"kind": "a", "args": {"n": n}})) for n in range(50)))
        assert bridge.drain(BRIDGE_TARGET_URL=f"{queue.url}/v1/jobs")["completed"] == 50
        assert queue.read("/v1/stats")["queues"]["default"]["ready"] == 50
    assert {"bulk_offered", "bulk_refused"} & {each["event"] for each in logs} == {"bulk_offered"}

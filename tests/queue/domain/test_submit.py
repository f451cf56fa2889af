import json
from datetime import UTC, datetime

import pytest

from tests.support.queue import ids

DAY = 86_400


def nested(levels):
    return {"a": nested(levels - 1)} if levels > 1 else {}


def test_a_job_goes_from_submit_to_its_result(queue):
    answer = queue.submit(args={"text": "naïve ☃ \0"}, timeout=9)
    job_id = answer["job_id"]
    assert answer == {
        "job_id": job_id,
        "status": "ready",
        "outcome": "created",
        "status_url": f"/v1/jobs/{job_id}",
    }
    job = queue.take()
    assert (job["args"], job["attempt"], job["timeout"]) == ({"text": "naïve ☃ \0"}, 1, 9)
    assert job == queue.job(job_id)
    queue.advance(2)
    queue.finish(job, result={"rows": 3})
    done = queue.job(job_id)
    assert (done["status"], done["result"], done["error"]) == ("succeeded", {"rows": 3}, None)
    assert (
        datetime.fromisoformat(done["ended_at"]) - datetime.fromisoformat(done["started_at"])
    ).seconds == 2


def test_an_id_cannot_be_guessed_from_its_neighbour(queue):
    mine, other = queue.add(), queue.add()
    guess = mine[:20] + other[20:]
    queue.expect(404, "GET", f"/v1/jobs/{guess}")
    queue.expect(404, "POST", f"/v1/jobs/{guess}/cancel")
    assert queue.finish(queue.claim()[1] | {"job_id": guess}) == [guess]


def test_a_job_waits_for_its_delay_or_its_time(queue):
    at = datetime.fromtimestamp(queue.clock.now + 20, UTC).isoformat()
    jobs = [queue.add(run_at="2001-01-01T00:00:00+02:00"), queue.add(delay=10.5), queue.add(run_at=at)]
    queue.advance(10)
    assert queue.statuses(jobs) == ["ready", "scheduled", "scheduled"]
    queue.advance(0.5)
    assert queue.statuses(jobs) == ["ready", "ready", "scheduled"]
    queue.advance(9.5)
    assert ids(queue.claim()) == jobs


def test_a_repeated_key_gets_the_first_answer_for_30_days(queue):
    first = queue.submit({"Idempotency-Key": "k"}, args={"a": 1, "b": 2})
    queue.run_next()
    again = queue.submit({"Idempotency-Key": "other"}, idempotency_key="k", args={"b": 2, "a": 1}, priority=0)
    assert again == first | {"status": "succeeded"}
    assert "idempotency_key" in queue.submit(code=422, idempotency_key="k")["detail"]
    queue.advance(29 * DAY)
    queue.sweep()
    assert queue.jobs() == []
    assert (
        queue.add(idempotency_key="k", args={"a": 1, "b": 2}, job_order="1-2", correlation_id="c")
        == first["job_id"]
    )
    queue.advance(DAY + 1)
    queue.sweep()
    assert queue.add(idempotency_key="k") != first["job_id"]


@pytest.mark.parametrize("named_by", ["key", "step", "parent_id"])
def test_a_child_s_key_lasts_as_long_as_its_parent(queue, named_by):
    parent = queue.add(max_attempts=1)
    queue.fail(queue.take())
    call = {"idempotency_key": f"{parent}:child:digest:0", "match_key_only": named_by == "step"}
    if named_by == "parent_id":
        call = {"idempotency_key": "its own", "parent_id": parent}
    child, other = queue.add(**call), queue.add(idempotency_key="other")
    queue.finish(*queue.claim())
    queue.advance(100 * DAY)
    queue.sweep()
    assert queue.add(**call | {"parent_id": None}) == child
    assert queue.add(idempotency_key="other") != other
    queue.expect(200, "DELETE", f"/v1/jobs/{parent}")
    queue.advance(2 * DAY)
    queue.sweep()
    assert queue.add(**call) != child


def test_a_repeated_call_is_not_collected_twice(queue):
    call = {"coalesce": {"mode": "collect"}, "args": {"n": 1}}
    queue.add(**call)
    assert [queue.submit(**call, idempotency_key="k")["outcome"] for _ in range(2)] == ["coalesced"] * 2
    assert len(queue.take()["calls"]) == 2


def test_bulk_treats_each_job_as_if_sent_alone(queue):
    keyed = {"idempotency_key": "k"}
    jobs = [
        keyed,
        {"colour": "red"},
        {"args": {"n": float("inf")}},
        {"batch_id": "x"},
        keyed,
        keyed | {"delay": 1},
        {},
    ]
    results = queue.bulk(jobs)
    assert [result["code"] for result in results] == [202, 422, 422, 422, 202, 422, 202]
    assert results[0] == results[4]
    assert ids(queue.jobs()) == [results[0]["job_id"], results[6]["job_id"]]
    assert queue.bulk([]) == []


def test_a_bulk_repeated_under_one_key_has_no_second_effect(any_queue):
    body, key = {"jobs": [{"kind": "a"}, {"kind": "b"}]}, {"Idempotency-Key": "k"}
    first, again = (any_queue.expect(200, "POST", "/v1/jobs/bulk", body, key) for _ in range(2))
    assert first == again
    assert any_queue.counts() == {"ready": 2}


def test_a_job_is_found_by_the_correlation_id_of_any_of_its_calls(queue):
    job_id = queue.submit({"X-Correlation-Id": "order%207%2F%C3%A9"}, coalesce={})["job_id"]
    queue.submit({"X-Correlation-Id": "beaten"}, correlation_id="second\0", coalesce={})
    queue.add(correlation_id="x" * 3000)
    assert queue.job(job_id)["correlation_id"] == "order 7/é"
    assert (
        ids(queue.jobs(correlation_id="order 7/é")) == ids(queue.jobs(correlation_id="second\0")) == [job_id]
    )
    assert queue.jobs(correlation_id="beaten") == []
    assert len(queue.jobs(correlation_id="x" * 3000)) == 1


def test_numbers_keep_their_value_and_spelling(queue):
    args = '{"long":123456789012345678901234,"price":1.10,"fine":0.12345678901234567890123,"tiny":1e-400}'
    body = f'{{"kind": "task", "idempotency_key": "k", "args": {args}}}'.encode()
    job_id = queue.expect(202, "POST", "/v1/jobs", body)["job_id"]
    assert args in queue.request("GET", f"/v1/jobs/{job_id}").text


def test_the_longest_names_fit_every_index(queue):
    def text(length, start):
        return "".join(chr(0x10000 + (start + n) * 7919 % 0xF0000) for n in range(length))

    key = {"key": text(512, 0), "group": text(512, 600), "limit": 1}
    fields = {
        "idempotency_key": text(512, 0),
        "correlation_id": text(512, 0),
        "concurrency": key,
        "rate_limit": key,
    }
    job_id = queue.add(kind=text(256, 0), queue=text(256, 300), **fields)
    assert queue.run_next()["job_id"] == job_id


def test_a_byte_order_mark_and_null_fields_change_nothing(any_queue):
    body = json.dumps({"kind": "task", "args": None, "queue": None, "priority": None}).encode("utf-8-sig")
    any_queue.expect(202, "POST", "/v1/jobs", body)
    job = any_queue.take()
    assert (job["args"], job["queue"]) == ({}, "default")


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("kind", {"kind": ""}),
        ("kind", {"kind": "secret\0"}),
        ("queue", {"queue": "secret\ud800"}),
        ("args", {"args": ["secret"]}),
        ("args", {"args": {"text": "secret\ud800"}}),
        ("args", {"args": nested(100)}),
        ("priority", {"priority": 10**20}),
        ("priority", {"priority": True}),
        ("delay", {"delay": 1e300}),
        ("delay", {"delay": 1, "run_at": "2030-01-01T00:00:00Z"}),
        ("run_at", {"run_at": "2030-01-01T00:00:00"}),
        ("run_at", {"run_at": 1_900_000_000}),
        ("run_at", {"run_at": "9999-12-31T23:59:59-12:00"}),
        ("max_attempts", {"max_attempts": 0}),
        ("job_order", {"job_order": "secret"}),
        ("batch_id", {"batch_id": "secret"}),
        ("concurrency.key", {"concurrency": {"key": "secret" * 100}}),
        ("coalesce.mood", {"coalesce": {"mood": "secret"}}),
        ("rate_limit.per", {"rate_limit": {"limit": 1, "per": 0}}),
    ],
)
def test_a_refusal_names_the_field_and_not_its_value(any_queue, field, fields):
    detail = any_queue.submit(code=422, **fields)["detail"]
    assert field in detail and "secret" not in detail


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"kind": ',
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"kind": "a", "args": {"n": %s}}' % (b"9" * 5000),
    ],
    ids=["empty", "list", "cut", "not text", "deep", "long integer"],
)
def test_a_body_that_cannot_be_read_is_refused(any_queue, body):
    assert any_queue.expect(422, "POST", "/v1/jobs", body)["detail"]


def test_the_limits_are_exact(any_queue):
    any_queue.add(args=nested(99))
    any_queue.expect(422, "POST", "/v1/jobs/bulk", {"jobs": [{"kind": "a"}] * 1001})
    padded = b'{"kind": "task"}'.ljust(2**24)
    any_queue.expect(202, "POST", "/v1/jobs", padded)
    any_queue.expect(413, "POST", "/v1/jobs", padded + b" ")
    assert any_queue.http.post("/v1/jobs", content=iter([padded, b" "])).status_code == 413


def test_a_request_of_too_many_arrays_and_objects_is_refused(any_queue, monkeypatch):
    monkeypatch.setattr("bridge.queue.api.bodies.MAX_CONTAINERS", 50_000)
    around, text = 3, '[{\\"' * 50_000  # the request, `args` and the list; brackets in a string do not count
    any_queue.add(args={"text": text, "list": [[]] * (49_999 - around)})
    body = {"kind": "task", "args": {"text": text, "list": [{}] * (50_000 - around)}}
    assert "arrays and objects" in any_queue.expect(413, "POST", "/v1/jobs", body)["detail"]


def test_large_jobs_are_claimed_and_listed_a_few_at_a_time(any_queue):
    jobs = [any_queue.add(args={"blob": "x" * 9 * 2**20}) for _ in range(3)]
    page = any_queue.read("/v1/jobs")
    assert (len(page["jobs"]), bool(page["next_cursor"])) == (2, True)
    assert [ids(any_queue.claim()) for _ in range(2)] == [jobs[:2], jobs[2:]]


def test_escape_codes_in_a_name_are_spelt_out_in_the_metrics(any_queue):
    any_queue.add(kind="a\x1b[2J\r", queue="größe\x9b\u202e\n")
    any_queue.run_next()
    text = any_queue.request("GET", "/metrics").text
    assert text.replace("\n", "").isprintable()
    assert r'kind="a\\x1b[2J\\r"' in text and r'queue="größe\\x9b\\u202e\n"' in text


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/batches"])
@pytest.mark.parametrize(
    ("first", "again", "code"),
    [
        ("10.5", "1050e-2", 202),
        ("0.0", "0.00", 202),
        ("10.5", "10.5000000000000000000000", 202),
        ("12345678901234567.89", "12345678901234567.890", 202),
        ("12345678901234567.89", "12345678901234567.88", 422),
        ("0.1", "0.1000000000000000000000000000000001", 422),
        ("1e-99999999999999999999999", "1e-400", 422),
    ],
)
def test_a_repeated_key_compares_numbers_by_their_exact_value(any_queue, path, first, again, code):
    for number, expected in [(first, 202), (again, code)]:
        any_queue.expect(expected, "POST", path, paying(path, number), {"Idempotency-Key": "k"})


@pytest.mark.parametrize(
    ("path", "stored"),
    [("/v1/jobs", "fa862d02d554b5e6d44c5f3d8645ec73"), ("/v1/batches", "a5dbf8e9cf4fa9bec2d2b95a8d2b9bd0")],
)
def test_a_receipt_stored_by_the_first_release_still_matches(any_queue, path, stored):
    body, key = paying(path, "12345678901234567.89"), {"Idempotency-Key": "k"}
    first = any_queue.expect(202, "POST", path, body, key)
    update = "UPDATE queue_receipts SET fingerprint = :stored, exact_fingerprint = NULL"
    any_queue.sql(update, stored=stored)
    assert any_queue.expect(202, "POST", path, body, key) == first
    any_queue.expect(422, "POST", path, paying(path, "1.5"), key)


def paying(path, number):
    job = f'{{"kind": "pay", "args": {{"total": {number}}}}}'
    return (job if path == "/v1/jobs" else f'{{"jobs": [{job}]}}').encode()

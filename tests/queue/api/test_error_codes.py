import pytest

from bridge.jobs import wire
from bridge.jobs.declaring.definition import JobDefinition


def counted(n: int) -> None: ...


def refusal(queue, method, path, body=None, headers=None):
    reply = queue.request(method, path, body, headers)
    return reply.status_code, wire.Problem.model_validate(reply.json()).code


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "/v1/jobs", b"{", (422, "invalid_request")),
        ("GET", "/v1/jobs?colour=red", None, (422, "invalid_request")),
        ("POST", "/v1/jobs", {"kind": "task", "batch_id": "none"}, (422, "batch_not_found")),
        ("GET", "/v1/batches/none", None, (404, "batch_not_found")),
        ("GET", "/v1/jobs/none", None, (404, "job_not_found")),
        ("POST", "/v1/jobs/none/retry", None, (404, "job_not_found")),
        ("GET", "/v1/none", None, (404, "no_such_call")),
        ("PUT", "/v1/jobs", None, (405, "no_such_call")),
    ],
)
def test_an_error_has_a_code(any_queue, method, path, body, expected):
    assert refusal(any_queue, method, path, body) == expected


def test_a_conflict_has_a_code(any_queue):
    assert refusal(any_queue, "POST", f"/v1/jobs/{any_queue.add()}/retry") == (409, "wrong_status")
    finished = any_queue.expect(202, "POST", "/v1/batches", {})["batch_id"]
    assert any_queue.submit(code=409, batch_id=finished)["code"] == "batch_closed"


def test_refusals_by_the_declaration_and_the_access_rules_have_codes(start):
    queue = start(
        jobs={"counted": JobDefinition(counted, kind="counted")},
        QUEUE_SUBMIT_TOKENS="a-submit-token-for-tests",
    )
    assert refusal(queue, "GET", "/v1/stats") == (401, "unauthorized")
    queue.http.headers["Authorization"] = "Bearer a-submit-token-for-tests"
    assert refusal(queue, "GET", "/v1/stats") == (403, "forbidden")
    assert queue.submit(code=422, kind="other")["code"] == "unknown_kind"
    assert queue.submit(code=422, kind="counted", args={"n": "many"})["code"] == "invalid_arguments"


def test_a_reused_key_names_its_first_job(queue):
    key = "0123456789abcdef" * 2
    first, other = queue.add(idempotency_key=key), {"idempotency_key": key, "args": {"n": 1}}
    alone = queue.submit(code=422, **other)
    assert alone == {"detail": alone["detail"], "code": "idempotency_key_reused", "job_id": first}
    assert queue.bulk([other]) == [{**alone, "code": 422, "error_code": "idempotency_key_reused"}]
    in_batch = queue.expect(422, "POST", "/v1/batches", {"jobs": [{"kind": "task", **other}]})
    assert in_batch == {**alone, "detail": f"jobs.0.{alone['detail']}"}


def test_a_key_that_could_be_guessed_does_not_give_its_job_away(queue):
    queue.add(idempotency_key="order-7")
    assert queue.submit(code=422, idempotency_key="order-7", args={"n": 1}).keys() == {"detail", "code"}


def test_a_job_says_that_it_is_being_cancelled(queue):
    job_id = queue.add()
    running = queue.take()
    assert not running["cancelling"]
    assert queue.post(f"/v1/jobs/{job_id}/cancel")["cancelling"]
    queue.fail(running)
    assert (queue.status(job_id), queue.job(job_id)["cancelling"]) == ("cancelled", False)

import pytest

from bridge.drain.domain.settlement import Action, settlement_for
from bridge.drain.domain.verdict import WITHHELD, EarlierPosts, Outcome, Reply, judge

HOLD = (401, 403, 404, 408, 429)
REUSED = b'{"detail": "no", "code": "idempotency_key_reused", "job_id": "first"}'


@pytest.mark.parametrize(
    ("status", "past", "outcome", "unknown"),
    [
        (200, EarlierPosts(), Outcome.ACCEPTED, False),
        (204, EarlierPosts(unknown=True), Outcome.ACCEPTED, False),
        *((status, EarlierPosts(), Outcome.REJECTED, False) for status in (400, 409, 413, 422)),
        *((status, EarlierPosts(), Outcome.FAILED, False) for status in (301, 307, *HOLD)),
        (500, EarlierPosts(), Outcome.FAILED, True),
        (401, EarlierPosts(unknown=True), Outcome.FAILED, True),
        (409, EarlierPosts(unknown=True), Outcome.FAILED, True),
        (422, EarlierPosts(unknown=True), Outcome.REJECTED, False),
        (422, EarlierPosts(unknown=True, by_twin=True), Outcome.FAILED, True),
        (404, EarlierPosts(denials=1), Outcome.FAILED, False),
        (404, EarlierPosts(denials=2), Outcome.REJECTED, False),
        (403, EarlierPosts(denials=2), Outcome.REJECTED, False),
        (401, EarlierPosts(denials=2), Outcome.FAILED, False),
    ],
)
def test_the_verdict_table(status, past, outcome, unknown):
    verdict = judge(Reply(status), past, HOLD)
    assert (verdict.outcome, verdict.unknown) == (outcome, unknown)


@pytest.mark.parametrize(
    ("content", "unknown", "own_key", "outcome"),
    [
        (REUSED, True, True, Outcome.ACCEPTED),
        (REUSED, False, True, Outcome.REJECTED),
        (REUSED, True, False, Outcome.REJECTED),
        (b'{"code": "idempotency_key_reused"}', True, True, Outcome.REJECTED),
        (b'{"detail": "Idempotency-Key was already used", "job_id": "first"}', True, True, Outcome.REJECTED),
        (b'{"code": ["idempotency_key_reused"], "job_id": "first"}', True, True, Outcome.REJECTED),
    ],
)
def test_only_a_code_and_a_job_id_say_that_our_key_has_its_job(content, unknown, own_key, outcome):
    assert judge(Reply(422, content), EarlierPosts(unknown), HOLD, own_key=own_key).outcome is outcome


def test_with_nothing_held_every_4xx_is_a_rejection():
    assert [judge(Reply(status), EarlierPosts(), ()).reason for status in (401, 429)] == [
        "Rejected401",
        "Rejected429",
    ]


def test_only_a_request_that_may_have_arrived_has_an_unknown_outcome():
    assert judge(Reply(None, error="cut"), EarlierPosts(), HOLD).unknown
    assert not judge(Reply(None, error="refused", sent=False), EarlierPosts(), HOLD).unknown


@pytest.mark.parametrize(
    ("content", "job_id"),
    [
        (b'{"job_id": "a", "id": "b"}', "a"),
        (b'{"id": 7}', "7"),
        (b'{"id": {}}', None),
        (b"[1]", None),
        (b"ok", None),
    ],
)
def test_the_job_id_is_taken_if_there_is_one(content, job_id):
    assert judge(Reply(202, content), EarlierPosts(), HOLD).job_id == job_id


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b'{"detail": "caf\\u00e9"}', "café"),
        (b'{"detail": "no", "code": 7}', '{"detail": "no", "code": 7}'),
        (REUSED, "no"),
        (b"<h1>\xff</h1>", "<h1>\ufffd</h1>"),
        (b"", "the target answered 400 and gave no reason"),
        (b"x" * 5000, "x" * 4096),
        ("a🙂".encode() * 2000, "a🙂" * 1365 + "a"),
    ],
    ids=lambda _: "",
)
def test_a_rejection_is_described_in_the_targets_own_words(content, description):
    assert judge(Reply(400, content), EarlierPosts(), HOLD).description == description


@pytest.mark.parametrize(
    ("status", "outlived", "later"),
    [(500, True, Action.ABANDON), (500, False, Action.RELEASE), (429, True, Action.RELEASE)],
)
def test_what_is_not_a_messages_fault_costs_it_one_delivery_at_most(status, outlived, later):
    failed = judge(Reply(status), EarlierPosts(outlived=outlived), HOLD)
    assert [settlement_for(failed, count).action for count in (0, 1)] == [Action.ABANDON, later]


def test_a_message_that_was_not_posted_loses_no_delivery():
    assert settlement_for(WITHHELD, 0).action is Action.RELEASE

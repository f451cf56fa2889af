from dataclasses import replace
from random import Random

import pytest

from tests.soak.audit import audit
from tests.soak.evidence import Attempt, Episode, Evidence, Job, Lapse
from tests.soak.jobs import RATE
from tests.soak.traffic import CONFLICT, ORDERS, REQUESTS, Sent, plan, steady

SENT = [
    Sent("m1", "good", "", "m1"),
    Sent("m2", "good", "", "m1"),
    Sent("m3", "bad", "", reason="Rejected422"),
    Sent("m4", "contested", "", "m4", CONFLICT),
    Sent("m5", "contested", "", "m5", CONFLICT),
    Sent("o1", "placed", "", "o1", session="s"),
    Sent("o2", "ignored", "", session="s"),
    Sent("o3", "paid", "", "o3", session="s"),
    Sent("o1", "placed", "", "o1", session="s"),
    Sent("b1", "basket", "", "b1", items=(0, 0)),
]


def event(correlation, status, job_id=None, error_code=None):
    fields = {"correlation_id": correlation, "status": status, "job_id": job_id, "error_code": error_code}
    return {"event_id": f"{correlation} {status}", **fields}


ACCEPTED, SUCCEEDED = event("good", "accepted", "j1"), event("good", "succeeded", "j1")
OTHER_EVENTS = [
    event("bad", "failed", error_code="Rejected422"),
    event("contested", "accepted", "j2"),
    event("contested", "conflict", error_code=CONFLICT),
    event("contested", "succeeded", "j2"),
    *(event("placed", status, "j8") for status in ("accepted", "succeeded", "succeeded")),
    *(event("basket", status) for status in ("accepted", "succeeded")),
    *(event("paid", status, "j9") for status in ("accepted", "succeeded")),
]
FIRST, SECOND = (
    Job("j1", "exclusive", "succeeded", 1, ["m1"], 9),
    Job("j2", "threaded", "succeeded", 2, ["m5"], 9),
)
PLACED, PAID = Job("j8", "plain", "succeeded", 1, ["o1"], 7), Job("j9", "plain", "succeeded", 1, ["o3"], 8)
PARTS = [Job(name, "publishing", "succeeded", 1, ["b1"], 9) for name in ("p1", "p2")]
PUBLISHED = [(f"{job.id}-{number}", job.id, number) for job in PARTS for number in (0, 0, 1)]
EPISODE = Episode("it rains", limit=10, hits=1, sent_at={"m1": 6, "o1": 6}, ended_at=30)
# The first attempt of j2 was killed before its lease lapsed.
KILLED = Attempt("j2", 1, 0, 10, 10, 14, ended=False)
RAN, RAN_AGAIN = Attempt("j1", 1, 0, 15, 15, 16, ended=True), Attempt("j2", 2, 0, 17, 17, 18, ended=True)
BURST = [RAN._replace(number=number) for number in range(1, RATE.limit + 2)]
SOUND = Evidence(
    dead_letters=[("m3", "Rejected422"), ("m4", CONFLICT)],
    ledger={"good": "j1", "contested": "j2", "placed": "j8", "paid": "j9"},
    jobs=[FIRST, SECOND, PLACED, PAID, *PARTS],
    attempts=[RAN, KILLED, RAN_AGAIN, *(RAN._replace(job_id=each) for each in ("j8", "j9", "p1", "p2"))],
    lapses={("j2", 1): Lapse(10, 14.5)},
    events=[ACCEPTED, SUCCEEDED, ACCEPTED, *OTHER_EVENTS],
    episodes=[EPISODE],
    published=PUBLISHED,
)


def problems(evidence):
    return [problem for found in audit(SENT, evidence).values() for problem in found]


def test_a_sound_run_has_no_problem():
    assert problems(SOUND) == []


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"jobs": [FIRST, SECOND, FIRST._replace(id="j3")]}, "good has 2 jobs"),
        ({"jobs": [FIRST._replace(requests=["m1", "m1"]), SECOND]}, "good has 2 jobs"),
        ({"jobs": [SECOND]}, "good has 0 jobs"),
        ({"jobs": [FIRST, SECOND._replace(requests=["m4", "m5"])]}, "contested has 2 jobs"),
        ({"jobs": [FIRST, SECOND._replace(requests=["m5", "m9"])]}, "1 jobs come from no message"),
        ({"ledger": {"good": "j2", "contested": "j2"}}, "the ledger says j2"),
        ({"dead_letters": [("m3", "Rejected400"), ("m4", CONFLICT)]}, "m3 should be a dead letter"),
        ({"dead_letters": [("m3", "Rejected422"), ("m5", CONFLICT)]}, "m5 should not be a dead letter"),
        ({"dead_letters": [*SOUND.dead_letters, ("m2", "MaxDeliveryCountExceeded")]}, "m2 should not be"),
        ({"jobs": [FIRST._replace(status="failed"), SECOND]}, "j1 (exclusive) is failed"),
        ({"attempts": [RAN._replace(ended=False), RAN_AGAIN]}, "never ran to its end"),
        (
            {"attempts": [RAN, RAN_AGAIN, RAN._replace(began=20, last_alive=21)]},
            "attempt 1 of j1 ran 2 times",
        ),
        ({"jobs": [FIRST._replace(kind="crashing"), SECOND]}, "j1 (crashing) is succeeded"),
        ({"attempts": [RAN, KILLED._replace(last_alive=15.5), RAN_AGAIN]}, "j1 made 2 attempts run at once"),
        ({"jobs": [FIRST._replace(kind="paced"), SECOND], "attempts": BURST}, "paced jobs started within"),
        ({"lapses": {("j2", 1): Lapse(10, 11)}}, "lapsed early"),
        ({"events": [SUCCEEDED, ACCEPTED, ACCEPTED, *OTHER_EVENTS]}, "good was told"),
        ({"events": [ACCEPTED, ACCEPTED, *OTHER_EVENTS]}, "good was told"),
        ({"events": [*SOUND.events, ACCEPTED | {"event_id": "other"}]}, "good was told"),
        ({"events": [ACCEPTED | {"at": 1}, *SOUND.events]}, "different events under one event_id"),
        ({"events": [ACCEPTED, SUCCEEDED, *OTHER_EVENTS]}, "a duplicate that got no event"),
        ({"events": [*SOUND.events, event("stray", "accepted")]}, "stray has events and no message"),
        ({"events": [*SOUND.events, event("ignored", "accepted")]}, "ignored was told"),
        ({"jobs": [*SOUND.jobs, PAID._replace(id="j7", requests=["o2"])]}, "1 jobs come from no message"),
        ({"jobs": [FIRST, SECOND, PLACED, PAID._replace(created_at=6)]}, "o3 overtook o1 in the session s"),
        ({"episodes": [EPISODE._replace(sent_at={"m1": 4, "o1": 6})]}, "it rains, m1 waited 11.0 s"),
        ({"episodes": [EPISODE, EPISODE._replace(limit=8)]}, "it rains, o1 waited 9.0 s"),
        ({"episodes": [EPISODE._replace(ended_at=14)]}, "the job of m1 never started"),
        ({"attempts": [RAN, KILLED, RAN_AGAIN]}, "the job of o1 never started"),
        ({"episodes": [EPISODE._replace(hits=0)]}, "no call was spoiled"),
        ({"episodes": [EPISODE._replace(sent_at={"m1": 6})]}, "orders had no healthy traffic"),
        ({"jobs": SOUND.jobs[:-1]}, "basket has jobs for [0], and not for (0, 0)"),
        ({"published": PUBLISHED[:-1]}, "p2 published [0], and not"),
        ({"published": PUBLISHED[::-1]}, "p1 published [1, 0]"),
        ({"published": [*PUBLISHED, ("other id", "p1", 1)]}, "p1 published [0, 1, 1]"),
        ({"leftovers": {"messages on the bus": 3}}, "3 messages on the bus"),
    ],
)
def test_each_kind_of_damage_is_named(damage, words):
    assert words in "\n".join(problems(replace(SOUND, **damage)))


@pytest.mark.parametrize(
    ("result", "step_ran_in", "sound"),
    [
        ('[1, 20, "w", false]', [1], True),
        ('[1, 20, "w", false]', [1, 2], False),
        ("[1, 20, null, false]", [1], False),
        ('[1, 20, "w", true]', [1], False),
    ],
)
def test_an_order_must_have_its_outcome(result, step_ran_in, sound):
    attempts = [RAN._replace(key=2), *(RAN._replace(job_id="j1/step", number=n) for n in step_ran_in)]
    evidence = Evidence(jobs=[Job("j1", "ordering", "succeeded", 1, ["w"], 9, result)], attempts=attempts)
    found = audit([Sent("w", "w", "", "w"), Sent("p", "p", "", pays="w")], evidence)
    assert sound == ("the order w ended" not in str(found))


def test_a_seed_fixes_traffic_with_a_fifth_duplicates_and_some_bad():
    sent = plan(2000, Random(1))
    assert sent == plan(2000, Random(1)) != plan(2000, Random(2))
    requests = [message.request for message in sent if message.request]
    assert (len(requests) - len(set(requests))) / len(sent) == pytest.approx(0.2, abs=0.03)
    reasons = {None, "MalformedMessage", "Rejected422", "NoMatchingRule", CONFLICT}
    assert {message.reason for message in sent} == reasons


def test_hard_messages_come_in_stretches_over_the_whole_run():
    paced = [n // 1000 for n, each in enumerate(plan(9000, Random(1), hard=3000)) if '"paced"' in each.body]
    stretches = {stretch for stretch in paced if paced.count(stretch) > 2 * RATE.limit}
    assert stretches == {0, 3, 6}


def test_a_spoiled_tenant_is_on_both_routes_and_shares_no_session():
    sent = steady("p", "broken", Random(1))
    spoiled, healthy = (
        [each for each in sent if (each.tenant == "broken") is side] for side in (True, False)
    )
    assert {each.entity for each in spoiled} == {each.entity for each in healthy} == {REQUESTS, ORDERS}
    assert {each.session for each in spoiled} & {each.session for each in healthy} == {None}

from dataclasses import replace
from random import Random

import pytest

from tests.soak.audit import audit
from tests.soak.evidence import Attempt, Evidence, Job, Lapse
from tests.soak.jobs import RATE
from tests.soak.traffic import CONFLICT, Sent, plan

SENT = [
    Sent("m1", "good", "", "m1"),
    Sent("m2", "good", "", "m1"),
    Sent("m3", "bad", "", reason="Rejected422"),
    Sent("m4", "contested", "", "m4", CONFLICT),
    Sent("m5", "contested", "", "m5", CONFLICT),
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
]
FIRST, SECOND = (
    Job("j1", "exclusive", "succeeded", 1, ["m1"]),
    Job("j2", "threaded", "succeeded", 2, ["m5"]),
)
# The first attempt of j2 was killed before its lease lapsed.
KILLED = Attempt("j2", 1, 0, 10, 10, 14, ended=False)
RAN, RAN_AGAIN = Attempt("j1", 1, 0, 15, 15, 16, ended=True), Attempt("j2", 2, 0, 17, 17, 18, ended=True)
BURST = [RAN._replace(number=number) for number in range(1, RATE.limit + 2)]
SOUND = Evidence(
    dead_letters=[("m3", "Rejected422"), ("m4", CONFLICT)],
    ledger={"good": "j1", "contested": "j2"},
    jobs=[FIRST, SECOND],
    attempts=[RAN, KILLED, RAN_AGAIN],
    lapses={("j2", 1): Lapse(10, 14.5)},
    events=[ACCEPTED, SUCCEEDED, ACCEPTED, *OTHER_EVENTS],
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
        ({"leftovers": {"messages on the bus": 3}}, "3 messages on the bus"),
    ],
)
def test_each_kind_of_damage_is_named(damage, words):
    assert words in "\n".join(problems(replace(SOUND, **damage)))


def test_a_seed_fixes_traffic_with_a_fifth_duplicates_and_some_bad():
    sent = plan(2000, Random(1))
    assert sent == plan(2000, Random(1)) != plan(2000, Random(2))
    duplicates = [message for message in sent if message.request not in (None, message.message_id)]
    assert len(duplicates) / len(sent) == pytest.approx(0.2, abs=0.03)
    assert {message.reason for message in sent} == {None, "MalformedMessage", "Rejected422", CONFLICT}

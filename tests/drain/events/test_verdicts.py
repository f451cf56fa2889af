"""The events that verdicts call for."""

from datetime import UTC, datetime

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import EarlierPosts, Reply, judge
from bridge.drain.events.event import event_for
from tests.drain.events.conftest import submit_without_settling
from tests.support.bridge import message
from tests.support.target import Answer


@pytest.mark.usefixtures("each_database")
def test_a_request_is_accepted_ends_and_is_told_again_to_each_resend(bridge, bus, jobs, listener):
    bridge.start()
    bus.send(message(1))
    listener.hears(1, "accepted")
    bus.send(message(1))
    listener.hears(1, "accepted", "accepted")
    jobs.states[1] = {"status": "succeeded", "result": "private"}
    listener.hears(1, "accepted", "accepted", "succeeded")
    bus.send(message(1))

    accepted, again, succeeded, once_more = listener.hears(
        1, "accepted", "accepted", "succeeded", "succeeded"
    )

    assert (again, once_more) == (accepted, succeeded)
    assert abs(datetime.fromisoformat(succeeded.pop("at")) - datetime.now(UTC)).total_seconds() < 120
    assert succeeded.pop("event_id") != accepted["event_id"]
    assert succeeded == {
        "correlation_id": "1",
        "job_id": "job-1",
        "status": "succeeded",
        "error_code": None,
        "message_id": accepted["message_id"],
        "error_type": None,
        "error": None,
    }
    first = listener.messages[0]
    assert (first.message_id, first.correlation_id, first.subject) == (accepted["event_id"], "1", "accepted")
    assert first.application_properties == {b"correlation_id": b"1", b"status": b"accepted"}
    # Duplicate detection would drop an event whose message id it has seen.
    assert len({each.message_id for each in listener.messages}) == 4


@pytest.mark.usefixtures("each_database")
def test_dead_letters_fail_their_request_unless_it_is_another_messages(bridge, bus, jobs, listener):
    jobs.refusals[1] = Answer(400, {"detail": "no such\0 product" + "!" * 5000})
    bridge.start()
    bus.send(message(1), ServiceBusMessage("not JSON", correlation_id="2"), message(3))

    [rejected] = listener.hears(1, "failed:Rejected400")
    assert rejected["error"].startswith("no such\\x00 product")
    assert len(rejected["error"]) == 512
    listener.hears(2, "failed:MalformedMessage")
    listener.hears(3, "accepted")

    bus.send(message(10, correlation=1), message(30, correlation=3))
    listener.hears(1, "failed:Rejected400", "accepted")
    assert listener.hears(3, "accepted", "conflict:CorrelationConflict")[1]["job_id"] is None
    bus.send(ServiceBusMessage("not JSON", correlation_id="3"))
    story = ["accepted", "conflict:CorrelationConflict", "conflict:MalformedMessage"]
    listener.hears(3, *story)
    bus.send(message(3))
    listener.hears(3, *story, "accepted")


def test_a_message_that_comes_again_is_no_resend_and_a_replay_goes_on(bridge, bus, jobs, listener):
    jobs.refusals[2] = Answer(400)
    bus.send(message(1), message(2))
    for peeked in (True, False, False):
        submit_without_settling(bridge, bus, peeked=peeked)
    del jobs.refusals[2]

    assert bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=2)["completed"] == 2
    assert (listener.story(1), listener.story(2)) == (["accepted"], ["failed:Rejected400", "accepted"])


def test_a_request_that_the_target_quotes_stays_out_of_the_event(bridge, bus, jobs, listener):
    jobs.refusals[1] = Answer(422, {"detail": [{"msg": "Field required", "input": {"card": "private"}}]})
    bus.send(message(1))
    bridge.drain()
    assert listener.hears(1, "failed:Rejected422")[0]["error"] == "Field required"


def test_a_byte_order_mark_does_not_let_the_request_into_an_event():
    answer = '{"detail": [{"msg": "Field required", "input": "private"}]}'.encode("utf-8-sig")
    event = event_for(
        Request("id", "c", None, 1000, 1), judge(Reply(422, answer), EarlierPosts(), ()), 0, None, False
    )
    assert event.error == "Field required"

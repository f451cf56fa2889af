"""A dead letter is edited again, after a first edit that may have made a job."""

import json

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.admin.dead_letters.editing import edited_request
from tests.admin.helpers import bury
from tests.support.deliveries import lose_the_answer, on_route

pytestmark = pytest.mark.bus(partitions=1)


@pytest.fixture(autouse=True)
def _dead_letter(bus, queue_as_target):
    bury(bus, "Rejected422", ServiceBusMessage("{}", message_id="m1"))


def body(n, kind="k"):
    return json.dumps({"kind": kind, "args": {"n": n}}).encode()


def edit(cli, *arguments, **options):
    return cli("dlq", "replay", "--id", "m1", "--body", body(*arguments).decode(), **options)


def first_edit(bridge, bus, **options):
    async def request_of(route):
        return edited_request(bus.dead()[0], body(1), route.settings)

    lose_the_answer(bridge, request_of, **options)


def test_the_job_of_the_first_edit_is_named_and_the_dead_letter_kept(cli, bridge, bus, queue_as_target):
    first_edit(bridge, bus)
    [job] = queue_as_target.jobs()
    edit(cli, 2, "", fails=True)  # a body that the queue refuses must not free the key
    for _ in range(2):
        shown = " ".join(edit(cli, 2, fails=True).stdout.split())
        assert job["job_id"] in shown and "earlier body" in shown
    assert ([each["args"] for each in queue_as_target.jobs()], len(bus.dead())) == ([{"n": 1}], 1)


def test_the_second_edit_makes_the_job_if_the_first_never_arrived(cli, bridge, bus, queue_as_target):
    first_edit(bridge, bus, arrives=False)
    edit(cli, 2)
    assert ([each["args"] for each in queue_as_target.jobs()], bus.dead()) == ([{"n": 2}], [])


def test_a_job_that_the_ledger_knows_is_named_too(cli, bridge, bus, queue_as_target):
    async def accept(route):
        return await route.submitter.submit(edited_request(bus.dead()[0], body(1), route.settings))

    job_id = on_route(bridge, accept).job_id
    assert job_id in edit(cli, 2, fails=True).stdout
    edit(cli, 1)
    assert (len(queue_as_target.jobs()), bus.dead()) == (1, [])

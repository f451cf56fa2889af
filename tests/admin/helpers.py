import json
from pathlib import Path

from azure.servicebus import ServiceBusMessage

from bridge.admin.place import Place
from tests.support.bridge import message
from tests.support.queue import ticket
from tests.support.waiting import until


def bury(bus, reason, *messages, description="because", entity="requests", session=None):
    """Dead-letters them inside the bus, which spares a drain. The entity must be empty."""
    bus.send(*messages, entity=entity)

    def move():
        queue = bus.local._namespace.entity(entity)
        while lock := queue.take(session, delete=False):
            queue.dead_letter(
                lock.token, {"DeadLetterReason": reason, "DeadLetterErrorDescription": description}
            )

    bus.local._call(move)


def numbered(numbers):
    return [message(n, message_id=f"m{n}") for n in numbers]


def dead_ids(bus, entity="requests"):
    return [each.message_id for each in bus.dead(entity)]


def places(bus):
    """Of all the dead letters."""
    return [Place.of(each) for each in bus.dead()]


def dead_counts(bus):
    return bus.counts("requests/$DeadLetterQueue")


def start_replica(bridge, **settings):
    """Returns once it is in the ledger."""
    replica = bridge.start(**settings)
    until(lambda: replica.route.intake.synced, "the first heartbeat")
    return replica


def order(number, customer, **fields):
    return ServiceBusMessage(
        json.dumps({"n": number, "customer": customer}), message_id=f"m{number}", **fields
    )


_ORDER_ROUTES = """
[routes.orders]
queue = "requests"
rules = [
  { when = { type = "Placed" }, kind = "fulfil" },
  { when = { type = "Paid" }, signal = "paid/7" },
  { when = { type = "Shipped" }, kind = "notify" },
]
"""


def fail_a_child(queue, job):
    """The job takes a step and a signal, publishes, and succeeds. Returns its child, which has failed."""
    queue.ask(job, name="reserve")
    queue.ask(job, "signal", "paid/7", signals=["paid/7"])
    child = queue.add(kind="charge", parent_id=job["job_id"], max_attempts=1)
    sent = {"destination": "invoices", "type": "Issued", "body": {}, "idempotency_key": "k"}
    queue.work(asks=[ticket(job, publish=sent)])
    queue.finish(job)
    queue.fail(queue.take(kinds=["charge"]), error="card declined", error_type="CardError")
    return child


def run_an_order(bridge, bus, queue):
    """Three messages share the correlation id `order-7`. Returns the child of the first one's job."""
    Path("routes.toml").write_text(_ORDER_ROUTES)
    bridge.settings |= {"BRIDGE_ROUTES_FILE": "routes.toml", "BRIDGE_TARGET_URL": f"{queue.url}/v1/jobs"}
    replica = start_replica(bridge)
    for count, name in enumerate(("Placed", "Paid", "Shipped"), 1):
        bus.send(ServiceBusMessage("{}", subject=name, message_id=name.lower(), correlation_id="order-7"))
        until(lambda count=count: bus.counts().completed == count)
    replica.stop()
    return fail_a_child(queue, queue.take(kinds=["fulfil"]))

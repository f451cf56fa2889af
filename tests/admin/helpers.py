from bridge.admin.place import Place
from tests.support.bridge import message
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


def places(bus, numbers=None):
    """Of the dead letters with these sequence numbers, or of all."""
    return [Place.of(each) for each in bus.dead() if numbers is None or each.sequence_number in numbers]


def dead_counts(bus):
    return bus.counts("requests/$DeadLetterQueue")


def start_replica(bridge, **settings):
    """Returns once it is in the ledger."""
    replica = bridge.start(**settings)
    until(lambda: replica.route.intake.synced, "the first heartbeat")
    return replica

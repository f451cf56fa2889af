"""The demo: real messages through the real bridge, queue and worker, with an outage on the way."""

import asyncio
import itertools
import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from azure.servicebus import ServiceBusMessage, ServiceBusReceivedMessage
from pydantic import SecretStr

from bridge import BridgeError, Client, Job, Status
from bridge.admin.send import send
from bridge.drain.bus.client import Bus
from bridge.drain.settings import BusSettings
from bridge.localbus import EntityCounts, LocalBus
from bridge.up.processes import EXAMPLE_JOBS, ChildProcesses, every_part, free_port

_ORDERS, _REPEATS, _VIEWS, _UPDATES, _PRODUCTS, _BAD_OF_A_KIND = 300, 60, 40, 300, 3, 4
_TOPIC, _SUBSCRIPTION, _QUEUE = "orders", "orders/subscriptions/billing", "requests"  # as in routes.toml
_REASONS = ("MalformedMessage", "NoMatchingRule", "Rejected422", "CorrelationConflict")
_CHECKOUT_EVENTS = 3
_PATIENCE_SECONDS = 90
_OUR_SETTINGS = ("SERVICEBUS_", "BRIDGE_", "CELERY_", "QUEUE_", "OPENAPI_")


@dataclass(frozen=True)
class CountCheck:
    what: str
    expected: int
    found: int


@dataclass(frozen=True)
class DemoSummary:
    checks: list[CountCheck]
    updates: int
    reindex_runs: int

    @property
    def adds_up(self) -> bool:
        return (
            all(check.expected == check.found for check in self.checks) and self.reindex_runs < self.updates
        )


MESSAGES = _ORDERS + _REPEATS + _VIEWS + _UPDATES + _CHECKOUT_EVENTS + len(_REASONS) * _BAD_OF_A_KIND


def run_demo(say: Callable[[str], object], on_settled: Callable[[int], object]) -> DemoSummary:
    """Runs in a temporary folder and ignores the user's settings, so that it can reach nothing real."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="sbridge-demo-")))
        logs = running.enter_context((folder / "log").open("a+b"))
        bus = running.enter_context(LocalBus(subscriptions=["orders/billing"]).in_thread())
        port = free_port()
        environment = {
            name: value for name, value in os.environ.items() if not name.upper().startswith(_OUR_SETTINGS)
        }
        environment |= {
            "SERVICEBUS_CONNECTION_STRING": bus.connection_string,
            "SERVICEBUS_DRAIN_CATCH_UP": "true",
            "BRIDGE_ROUTES_FILE": str(Path(__file__).with_name("routes.toml")),
            "BRIDGE_TARGET_URL": f"http://127.0.0.1:{port}/v1/jobs",
        }
        processes = running.enter_context(
            ChildProcesses(*every_part(port, EXAMPLE_JOBS), environment, folder=folder, logs=logs)
        )
        client = running.enter_context(Client(processes.url, "unused"))
        try:
            return _Scenario(bus, processes, client, say, on_settled).run()
        except BridgeError:
            logs.seek(0)
            for line in logs.read().decode(errors="replace").splitlines()[-10:]:
                say(line)
            raise


@dataclass
class _Scenario:
    bus: LocalBus
    processes: ChildProcesses
    client: Client
    say: Callable[[str], object]
    on_settled: Callable[[int], object]
    sent: int = 0
    settled: int = 0

    def run(self) -> DemoSummary:
        self.say("Starting a local bus, the queue, a worker and the bridge.")
        self.processes.start()
        half = _ORDERS // 2
        self.say(f"Publishing {half} OrderPlaced events to a topic, {_REPEATS} of them twice.")
        self._send(_TOPIC, list(map(_order_placed, [*range(half), *range(_REPEATS)])))
        self._wait_until_done()

        self.say(
            f"Publishing {_VIEWS} events that a rule ignores, and {len(_REASONS) * _BAD_OF_A_KIND} bad ones."
        )
        views = [_event("OrderViewed", f"view-{n}", "{}") for n in range(_VIEWS)]
        self._send(_TOPIC, [*views, *_bad_events()])
        self._wait_until_done()

        self.say(f"Killing the queue, and publishing {half} more orders into the outage.")
        self.processes.kill_queue()
        self._send(_TOPIC, list(map(_order_placed, range(half, _ORDERS))))
        self._wait_until(lambda: self.bus.counts(_SUBSCRIPTION).abandoned > 0)
        self.say("The bridge has stopped receiving, and the messages wait on the bus. Restarting the queue.")
        self.processes.start_queue()
        self._wait_until_done()

        self.say(
            f"It resumed by itself. Sending {_UPDATES} updates of {_PRODUCTS} products to a second entity."
        )
        self._send(_QUEUE, [_update(n) for n in range(_UPDATES)])
        self._wait_until_done()

        self.say("Starting two checkouts, whose jobs wait for a payment. Only the first gets one.")
        self._send(_TOPIC, [_checkout(1, pay_within=3600), _checkout(2, pay_within=1)])
        self._wait_until(lambda: any(job.waits_for for job in self.client.jobs(correlation_id="checkout-1")))
        self._send(_TOPIC, [_event("PaymentCaptured", "payment-1", '{"orderId": 1}')])
        self._wait_until_done()
        for job in list(self.client.jobs(kind="fulfil"))[::-1]:
            self.say(f"Order {job.args['order']['id']} {job.result}.")
        return self._read_back()

    def _send(self, entity: str, messages: list[ServiceBusMessage]) -> None:
        secret = SecretStr(self.bus.connection_string)
        settings = BusSettings.model_construct(connection_string=secret, request_queue=entity)

        async def send_all() -> None:
            async with Bus(settings) as bus:
                await send(bus, messages)

        asyncio.run(send_all())
        self.sent += len(messages)

    def _wait_until_done(self) -> None:
        self._wait_until(lambda: self.settled == self.sent)
        unfinished = (Status.SCHEDULED, Status.BLOCKED, Status.READY, Status.RUNNING)
        self._wait_until(lambda: not any(map(self.client.stats().jobs.get, unfinished)))

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise BridgeError(f"the demo made no progress for {_PATIENCE_SECONDS} s")
            self.processes.raise_if_any_exited()
            time.sleep(0.05)
            settled = sum(each.completed + each.dead_lettered for each in self._counts())
            if settled > self.settled:
                self.on_settled(settled - self.settled)
                self.settled, deadline = settled, time.monotonic() + _PATIENCE_SECONDS

    def _counts(self) -> list[EntityCounts]:
        return [self.bus.counts(_SUBSCRIPTION), self.bus.counts(_QUEUE)]

    def _read_back(self) -> DemoSummary:
        (events, requests), jobs = self._counts(), list(self.client.jobs())
        dead = map(ServiceBusReceivedMessage.from_bytes, self.bus.peek(f"{_SUBSCRIPTION}/$DeadLetterQueue"))
        reasons = Counter(message.dead_letter_reason for message in dead)
        bills = [job for job in jobs if job.kind == "bill"]
        runs = [job for job in jobs if job.kind == "reindex"]
        endings = Counter(str(job.result).partition(",")[0] for job in jobs if job.kind == "fulfil")
        checks = [
            CountCheck(
                "Bus: events completed", _ORDERS + _REPEATS + _VIEWS + _CHECKOUT_EVENTS, events.completed
            ),
            CountCheck("Bus: updates completed", _UPDATES, requests.completed),
            CountCheck("Bus: messages left", 0, events.active + requests.active),
            *(CountCheck(f"Bus: dead letters, {each}", _BAD_OF_A_KIND, reasons[each]) for each in _REASONS),
            CountCheck("Queue: bill jobs", _ORDERS, len(bills)),
            CountCheck("Queue: different orders billed", _ORDERS, len({job.result for job in bills})),
            CountCheck(
                "Queue: jobs that did not succeed", 0, sum(job.status != Status.SUCCEEDED for job in jobs)
            ),
            CountCheck("Queue: checkouts that were paid", 1, endings["was paid"]),
            CountCheck("Queue: checkouts that timed out", 1, endings["timed out"]),
            CountCheck("Queue: products reindexed", _PRODUCTS, len({job.args["product_id"] for job in runs})),
            CountCheck("Queue: runs of a product that overlapped", 0, _overlaps(runs)),
        ]
        return DemoSummary(checks, _UPDATES, len(runs))


def _event(subject: str, message_id: str, body: str) -> ServiceBusMessage:
    return ServiceBusMessage(body, subject=subject, message_id=message_id)


def _order_placed(n: int, total: str = "10.50") -> ServiceBusMessage:
    return _event("OrderPlaced", f"order-{n}", f'{{"id": {n}, "total": {total}}}')


def _checkout(n: int, pay_within: int) -> ServiceBusMessage:
    body = {"order": {"id": n, "total": 5}, "payWithin": pay_within}
    return _event("CheckoutStarted", f"checkout-{n}", json.dumps(body))


def _bad_events() -> list[ServiceBusMessage]:
    """One for each of the `_REASONS`, several times."""
    return [
        message
        for n in range(_BAD_OF_A_KIND)
        for message in (
            _event("OrderPlaced", f"garbled-{n}", "this is not JSON"),
            _event("OrderShipped", f"unknown-{n}", "{}"),
            _event("OrderPlaced", f"wrong-{n}", '{"id": "seven"}'),
            _order_placed(n, total="99"),
        )
    ]


def _update(n: int) -> ServiceBusMessage:
    body = {"kind": "reindex", "args": {"product_id": n % _PRODUCTS}}
    return ServiceBusMessage(json.dumps(body), correlation_id=f"update-{n}")


def _overlaps(runs: list[Job]) -> int:
    spans = [
        (job.args["product_id"], job.started_at, job.ended_at)
        for job in runs
        if job.started_at and job.ended_at
    ]
    pairs = itertools.pairwise(sorted(spans))
    return sum(product == same and start < end for (product, _, end), (same, start, _) in pairs)

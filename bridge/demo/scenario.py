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
from bridge.localbus import LocalBus
from bridge.up.processes import EXAMPLE_JOBS, ChildProcesses, free_port

_GREETINGS, _REPEATS, _UPDATES, _PRODUCTS, _BAD_OF_A_KIND = 300, 60, 300, 3, 4
_ENTITY = "requests"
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


MESSAGES = _GREETINGS + _REPEATS + _UPDATES + 3 * _BAD_OF_A_KIND


def run_demo(say: Callable[[str], object], on_settled: Callable[[int], object]) -> DemoSummary:
    """Runs in a temporary folder and ignores the user's settings, so that it can reach nothing real."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="sbridge-demo-")))
        logs = running.enter_context((folder / "log").open("a+b"))
        bus = running.enter_context(LocalBus().in_thread())
        port = free_port()
        environment = {
            name: value for name, value in os.environ.items() if not name.upper().startswith(_OUR_SETTINGS)
        }
        environment |= {
            "SERVICEBUS_CONNECTION_STRING": bus.connection_string,
            "SERVICEBUS_DRAIN_CATCH_UP": "true",
            "BRIDGE_TARGET_URL": f"http://127.0.0.1:{port}/v1/jobs",
        }
        processes = running.enter_context(
            ChildProcesses(port, EXAMPLE_JOBS, environment, folder=folder, logs=logs)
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
        half = _GREETINGS // 2
        self.say(f"Sending {half} requests, {_REPEATS} of them twice, and {3 * _BAD_OF_A_KIND} bad messages.")
        self._send([*map(_greeting, [*range(half), *range(_REPEATS)]), *_bad_messages()])
        self._wait_until_done()

        self.say(f"Killing the queue, and sending {half} more requests into the outage.")
        self.processes.kill_queue()
        self._send(list(map(_greeting, range(half, _GREETINGS))))
        self._wait_until(lambda: self.bus.counts(_ENTITY).abandoned > 0)
        self.say("The bridge has stopped receiving, and the messages wait on the bus. Restarting the queue.")
        self.processes.start_queue()
        self._wait_until_done()

        self.say(f"The bridge resumed by itself. Sending {_UPDATES} updates to {_PRODUCTS} products.")
        self._send([_message(f"update-{n}", "reindex", product_id=n % _PRODUCTS) for n in range(_UPDATES)])
        self._wait_until_done()
        return self._read_back()

    def _send(self, messages: list[ServiceBusMessage]) -> None:
        settings = BusSettings.model_construct(connection_string=SecretStr(self.bus.connection_string))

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
            counts = self.bus.counts(_ENTITY)
            self.on_settled(counts.completed + counts.dead_lettered - self.settled)
            self.settled = counts.completed + counts.dead_lettered

    def _read_back(self) -> DemoSummary:
        counts, jobs = self.bus.counts(_ENTITY), list(self.client.jobs())
        dead = map(ServiceBusReceivedMessage.from_bytes, self.bus.peek(f"{_ENTITY}/$DeadLetterQueue"))
        reasons = Counter(message.dead_letter_reason for message in dead)
        greetings = [job for job in jobs if job.kind == "greet"]
        runs = [job for job in jobs if job.kind == "reindex"]
        checks = [
            CountCheck("Bus: messages completed", _GREETINGS + _REPEATS + _UPDATES, counts.completed),
            CountCheck("Bus: messages left", 0, counts.active),
            *(
                CountCheck(f"Bus: dead letters, {reason}", _BAD_OF_A_KIND, reasons[reason])
                for reason in ("MalformedMessage", "Rejected422", "CorrelationConflict")
            ),
            CountCheck("Queue: greet jobs", _GREETINGS, len(greetings)),
            CountCheck("Queue: different names greeted", _GREETINGS, len({job.result for job in greetings})),
            CountCheck(
                "Queue: jobs that did not succeed", 0, sum(job.status != Status.SUCCEEDED for job in jobs)
            ),
            CountCheck("Queue: products reindexed", _PRODUCTS, len({job.args["product_id"] for job in runs})),
            CountCheck("Queue: runs of a product that overlapped", 0, _overlaps(runs)),
        ]
        return DemoSummary(checks, _UPDATES, len(runs))


def _message(correlation: str, kind: str, **args: object) -> ServiceBusMessage:
    return ServiceBusMessage(json.dumps({"kind": kind, "args": args}), correlation_id=correlation)


def _greeting(n: int) -> ServiceBusMessage:
    return _message(f"greeting-{n}", "greet", name=f"visitor {n}")


def _bad_messages() -> list[ServiceBusMessage]:
    return [
        message
        for n in range(_BAD_OF_A_KIND)
        for message in (
            ServiceBusMessage("this is not JSON"),
            _message(f"wrong-{n}", "reindex", product_id="seven"),
            _message(f"greeting-{n}", "greet", name="someone else"),
        )
    ]


def _overlaps(runs: list[Job]) -> int:
    spans = [
        (job.args["product_id"], job.started_at, job.ended_at)
        for job in runs
        if job.started_at and job.ended_at
    ]
    pairs = itertools.pairwise(sorted(spans))
    return sum(product == same and start < end for (product, _, end), (same, start, _) in pairs)

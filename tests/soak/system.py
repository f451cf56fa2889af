"""Everything that runs in a soak: the bus, the databases, the proxies and the `sbridge` processes."""

import asyncio
import itertools
import re
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from azure.servicebus import ServiceBusMessage

from bridge.localbus import LocalBus
from tests.soak.proxy import Proxy
from tests.soak.relay import Relay
from tests.soak.traffic import ENTITIES, ORDERS
from tests.support.bus import Bus
from tests.support.postgres import Postgres
from tests.support.processes import Launcher, free_port
from tests.support.waiting import eventually

EVENTS = "events"
WORKER_LEASE = 4
LOCK_SECONDS = 10
_START_SECONDS = 120
_READY = re.compile("queue.listening|worker_ready|bus_connected")


class Replica:
    """One place for a process. `variants` are settings that take turns from one start to the next."""

    def __init__(self, name, launcher, arguments, variants=({},)):
        self.name, self._launcher, self._arguments = name, launcher, arguments
        self._variants = itertools.cycle(variants)
        self.under_fault = asyncio.Lock()
        self.exits = []  # that no fault caused
        self.start()

    @property
    def ready(self):
        return _READY.search(self.process.stderr)

    def start(self):
        self.process = self._launcher.start(*self._arguments, **next(self._variants))

    def kill(self):
        if not self.process.running:
            self.exits.append(f"{self.name} exited with {self.process.code}: {self.process.stderr[-300:]}")
        self.process.kill()


class System:
    def __init__(self, folder):
        self.launcher = Launcher(folder)
        self.postgres = self.relay = None
        self.replicas = {}

    @property
    def everyone(self):
        return list(itertools.chain(*self.replicas.values()))

    @property
    def has_lost_a_process(self):
        return any(not (each.process.running or each.under_fault.locked()) for each in self.everyone)

    def bus_count(self, name):
        """One of the bus's counts, over both routes."""
        return sum(getattr(self.bus.counts(entity), name) for entity in ENTITIES)

    def send(self, messages):
        for entity in ENTITIES:
            self.bus.send(*(_as_message(each) for each in messages if each.entity == entity), entity=entity)

    def journals(self):
        return list(self.launcher.folder.glob("*.attempts"))

    def start_processes(self, ports):
        jobs, target = Path(__file__).with_name("jobs.py"), f"{self.proxies['bridge'].url}/v1/jobs"
        self.launcher.settings = {
            "SERVICEBUS_CONNECTION_STRING": self.bus.connection_string,
            "SERVICEBUS_RESPONSE_QUEUE": EVENTS,
            "SERVICEBUS_DRAIN_CATCH_UP": True,
            "SERVICEBUS_DRAIN_CONCURRENCY": 32,
            "BRIDGE_ROUTES_FILE": jobs.with_name("routes.toml"),
            "BRIDGE_DATABASE_URL": self._relayed(self.ledger_url),
            "BRIDGE_TARGET_URL": target,
            "QUEUE_DATABASE_URL": self._relayed(self.queue_url),
            "QUEUE_URL": self.proxies["worker"].url,
        }
        singly_or_in_bulk = [{}, {"BRIDGE_TARGET_BULK_URL": f"{target}/bulk"}]
        for number, port in enumerate(ports, 1):
            for role, *how in (
                ("queue", ["queue", "--port", port, "--jobs", jobs]),
                ("worker", ["work", "--jobs", jobs, "--lease", WORKER_LEASE, "--concurrency", 32]),
                ("bridge", ["run"], singly_or_in_bulk[:: (-1) ** number]),
            ):
                self.replicas.setdefault(role, []).append(Replica(f"{role} {number}", self.launcher, *how))

    def _relayed(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.relay.port}/") if self.relay else url


def _as_message(sent):
    return ServiceBusMessage(
        sent.body,
        message_id=sent.message_id,
        correlation_id=sent.correlation,
        session_id=sent.session,
        subject=sent.subject,
        application_properties={"tenant": sent.tenant},
    )


@asynccontextmanager
async def running(database, folder, random, *, break_dedupe):
    system = System(folder)
    async with AsyncExitStack() as stack:
        if database == "postgresql":
            system.postgres = stack.enter_context(closing(Postgres()))
            system.ledger_url = system.queue_url = system.postgres.new_database()
            system.relay = await stack.enter_async_context(Relay(system.postgres.port).serving())
        else:
            system.ledger_url, system.queue_url = (
                f"sqlite:///{folder}/{name}.db" for name in ("ledger", "queue")
            )
        ports = [free_port() for _ in range(2 if system.postgres else 1)]
        bus = LocalBus(lock_seconds=LOCK_SECONDS, delay=0.002, session_queues=[ORDERS])
        system.bus = Bus(stack.enter_context(bus.in_thread()))
        proxies = {"bridge": Proxy(ports, random, scramble_keys=break_dedupe), "worker": Proxy(ports, random)}
        system.proxies = {
            name: await stack.enter_async_context(each.serving()) for name, each in proxies.items()
        }
        stack.callback(system.launcher.close)
        system.start_processes(ports)
        await eventually(
            lambda: all(each.ready for each in system.everyone), system.launcher.report, _START_SECONDS
        )
        yield system

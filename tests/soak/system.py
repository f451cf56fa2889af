"""Everything that runs in a soak: the bus, the databases, the proxies and the `sbridge` processes."""

import asyncio
import itertools
import re
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from azure.servicebus import ServiceBusMessage

from bridge.localbus import LocalBus
from tests.benchmarks import sql
from tests.soak.proxy import Proxy
from tests.soak.relay import Relay
from tests.soak.traffic import ENTITIES, ORDERS
from tests.support.bus import Bus
from tests.support.postgres import Postgres
from tests.support.processes import Launcher, free_port
from tests.support.waiting import eventually

EVENTS, PUBLISHED = "events", "published"
WORKER_LEASE = 4
LOCK_SECONDS = 10
_START_SECONDS = 120
_JOBS = Path(__file__).with_name("jobs.py")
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
        self.replicas, self.earlier = {}, []
        self.events_file = folder / "events.jsonl"

    @property
    def everyone(self):
        return list(itertools.chain(*self.replicas.values()))

    @property
    def has_lost_a_process(self):
        return any(not (each.process.running or each.under_fault.locked()) for each in self.everyone)

    def bus_count(self, name):
        """One of the bus's counts, over all routes."""
        return sum(getattr(self.bus.counts(entity), name) for entity in ENTITIES)

    def send(self, messages):
        for entity in ENTITIES:
            self.bus.send(*(_as_message(each) for each in messages if each.entity == entity), entity=entity)

    def collect_events(self):
        """Moves them from the bus's memory to a file. Receiving them with the SDK would cost far more."""
        bus = self.bus.local

        def take_all():
            entity = bus._namespace.entity(EVENTS)
            return [lock.entry.message.body for lock in iter(lambda: entity.take(None, delete=True), None)]

        with self.events_file.open("ab") as file:
            file.writelines(body[body.index(b'{"event_id"') :] + b"\n" for body in bus._call(take_all))

    def journals(self):
        return list(self.launcher.folder.glob("*.attempts"))

    def configure(self):
        self.launcher.settings = {
            "SERVICEBUS_CONNECTION_STRING": self.bus.connection_string,
            "SERVICEBUS_RESPONSE_QUEUE": EVENTS,
            "SERVICEBUS_DRAIN_CATCH_UP": True,
            "SERVICEBUS_DRAIN_CONCURRENCY": 32,
            "BRIDGE_ROUTES_FILE": _JOBS.with_name("routes.toml"),
            "BRIDGE_DATABASE_URL": self._relayed(self.ledger_url),
            "BRIDGE_TARGET_URL": f"{self.proxies['bridge'].url}/v1/jobs",
            "QUEUE_DATABASE_URL": self._relayed(self.queue_url),
            "QUEUE_URL": self.proxies["worker"].url,
        }

    def start_processes(self, *, fast=False):
        """A bridge switches between single and bulk POSTs at each start. If `fast`, one keeps to bulk."""
        singly, in_bulk = {"BRIDGE_TARGET_RATE_LIMIT": 100_000}, {}
        variants = [[in_bulk], [in_bulk, singly]] if fast else [[in_bulk, singly], [singly, in_bulk]]
        jobs_at_once = 100 if fast else 32
        for number, port in enumerate(self.ports, 1):
            for role, *how in (
                ("queue", ["queue", "--port", port, "--jobs", _JOBS]),
                ("worker", ["work", "--jobs", _JOBS, "--lease", WORKER_LEASE, "--concurrency", jobs_at_once]),
                ("bridge", ["run"], variants[number - 1]),
            ):
                self.replicas.setdefault(role, []).append(Replica(f"{role} {number}", self.launcher, *how))

    async def gear_up(self):
        """Restarts the processes for speed: with larger batches, and without the relay's extra hop."""
        self.launcher.settings |= {
            "SERVICEBUS_DRAIN_MAX_MESSAGES": 1000,
            "BRIDGE_DATABASE_URL": self.ledger_url,
            "QUEUE_DATABASE_URL": self.queue_url,
        }
        for replica in self.everyone:
            replica.kill()
        self.earlier, self.replicas = self.everyone, {}
        self.start_processes(fast=True)
        await self.until_ready()

    async def until_ready(self):
        await eventually(
            lambda: all(each.ready for each in self.everyone), self.launcher.report, _START_SECONDS
        )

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


def _keep_recovery_short(postgres):
    """A restart replays the log since the last checkpoint, and that must not grow with the run."""
    with sql.connect(postgres.url()) as connection:
        connection.execute("ALTER SYSTEM SET max_wal_size = '256MB'")
        connection.execute("ALTER SYSTEM SET full_page_writes = off")  # no fault tears a page
        connection.execute("SELECT pg_reload_conf()")


@asynccontextmanager
async def running(database, folder, random, *, break_dedupe):
    system = System(folder)
    async with AsyncExitStack() as stack:
        if database == "postgresql":
            system.postgres = stack.enter_context(closing(Postgres()))
            system.ledger_url = system.queue_url = system.postgres.new_database()
            _keep_recovery_short(system.postgres)
            system.relay = await stack.enter_async_context(Relay(system.postgres.port).serving())
        else:
            system.ledger_url, system.queue_url = (
                f"sqlite:///{folder}/{name}.db" for name in ("ledger", "queue")
            )
        system.ports = ports = [free_port() for _ in range(2 if system.postgres else 1)]
        bus = LocalBus(lock_seconds=LOCK_SECONDS, delay=0.002, session_queues=[ORDERS])
        system.bus = Bus(stack.enter_context(bus.in_thread()))
        proxies = {"bridge": Proxy(ports, random, scramble_keys=break_dedupe), "worker": Proxy(ports, random)}
        system.proxies = {
            name: await stack.enter_async_context(each.serving()) for name, each in proxies.items()
        }
        stack.callback(system.launcher.close)
        system.configure()
        system.start_processes()
        await system.until_ready()
        yield system

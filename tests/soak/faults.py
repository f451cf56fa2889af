"""What goes wrong. Each fault undoes itself after a while, and several can be under way at once."""

import asyncio
import os
import signal
import sqlite3
import time
from contextlib import suppress
from functools import partial

from tests.benchmarks import sql
from tests.soak.partial_faults import throttling
from tests.soak.system import LOCK_SECONDS
from tests.soak.traffic import SMALL_TENANT

_FREEZE_SECONDS = LOCK_SECONDS + 2  # past a message's lock, a ledger claim and a worker's lease


class Faults:
    def __init__(self, system, random):
        self._system, self._random = system, random
        self._database, self._bus = asyncio.Lock(), asyncio.Lock()

    def one_of_each(self):
        """Pairs of a name and a function, in a seeded order."""
        random, faults = self._random, []
        for role, replicas in self._system.replicas.items():
            killed, frozen = random.choice(replicas), random.choice(replicas)
            faults.append((f"kill {killed.name}", partial(self._kill, killed, random.uniform(0, 2))))
            faults.append((f"freeze {frozen.name}", partial(self._freeze, frozen)))
            if role != "queue":
                faults.append(
                    (f"drop replies to {role}s", partial(self._drop_replies, role, random.randint(3, 8)))
                )
        worker, seconds = random.choice(self._system.replicas["worker"]), random.uniform(1, 4)
        faults += [
            (f"kill the children of {worker.name}", partial(self._kill_children, worker)),
            ("cut bus connections", partial(self._cut_bus, 0)),
            ("take the bus away", partial(self._cut_bus, random.uniform(1, 4))),
            ("throttle the bus", partial(self._throttle_bus, random.uniform(1, 4))),
            ("answer a tenant with 429", partial(self._limit_tenant, random.uniform(1, 4))),
            ("restart the database", partial(self._restart_postgres, seconds))
            if self._system.postgres
            else ("lock the database files", partial(self._lock_sqlite, seconds)),
        ]
        return random.sample(faults, len(faults))

    async def _kill(self, replica, seconds):
        async with replica.under_fault:
            replica.kill()
            await asyncio.sleep(seconds)
            replica.start()

    async def _freeze(self, replica):
        async with replica.under_fault:
            replica.process.signal_all(signal.SIGSTOP)
            await asyncio.sleep(_FREEZE_SECONDS)
            replica.process.signal_all(signal.SIGCONT)

    async def _kill_children(self, worker):
        """Their supervisor has to replace them."""
        async with worker.under_fault:
            for pid in await asyncio.to_thread(worker.process.children):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    async def _drop_replies(self, role, count):
        self._system.proxies[role].to_drop += count

    async def _cut_bus(self, seconds):
        async with self._bus:
            self._system.bus.stop_listening()
            await asyncio.sleep(seconds)
            self._system.bus.resume_listening()

    async def _throttle_bus(self, seconds):
        with throttling(self._system.bus):
            await asyncio.sleep(seconds)

    async def _limit_tenant(self, seconds):
        with self._system.proxies["bridge"].refusing(SMALL_TENANT, 429, retry_after=2):
            await asyncio.sleep(seconds)

    async def _restart_postgres(self, seconds):
        async with self._database:
            await asyncio.to_thread(self._system.postgres.stop)
            await asyncio.sleep(seconds)
            await asyncio.to_thread(self._system.postgres.start)

    async def _lock_sqlite(self, seconds):
        """SQLite has no server to restart, but another program can hold its write lock."""

        def hold(url):
            with sql.connect(url) as connection, suppress(sqlite3.OperationalError):
                connection.execute("BEGIN IMMEDIATE")
                time.sleep(seconds)

        urls = self._system.ledger_url, self._system.queue_url
        await asyncio.gather(*(asyncio.to_thread(hold, url) for url in urls))

"""pgqueuer and procrastinate, set up for speed: async jobs on uvloop, and fresh statistics for each drain.

As with our queue, a drain is timed by the database, from the first start to the last finish.
"""

import asyncio
import logging
import time

import asyncpg
import procrastinate
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from bridge import exact_json
from tests.benchmarks import sql
from tests.benchmarks.service import KEYS, in_bulks
from tests.benchmarks.stage import require

_PGQUEUER_BATCH = 100
_PROCRASTINATE_CONCURRENCY = 30


class _Peer:
    """A peer says how to `_enqueue` jobs through a `_sender`, and how to `_work` until they are done."""

    def __init__(self, stage):
        self._stage, self._url, self._ran = stage, stage.new_database("postgresql"), []

    async def single_rate(self, count, connections=1):
        return await self._enqueue_rate(count, [[n] for n in range(count)], connections)

    async def bulk_rate(self, count, *, keyed=False):
        return await self._enqueue_rate(count, in_bulks(range(count)), 1, keyed)

    async def drain_rate(self, count, *, keyed=False):
        await self.bulk_rate(count, keyed=keyed)
        self._execute("ANALYZE")
        self._ran.clear()
        await self._work(count, keyed=keyed)
        [(finished, seconds)] = sql.rows(self._url, self._FINISHES)
        require(finished == count and sorted(self._ran) == list(range(count)), "a peer lost or doubled a job")
        return count / float(seconds)

    async def _enqueue_rate(self, count, calls, connections, keyed=False):
        self._execute(f"TRUNCATE {self._JOBS}, {self._LOG}")
        senders, calls = [await self._sender(n) for n in range(connections)], iter(calls)

        async def keep_sending(sender):
            for numbers in calls:
                await self._enqueue(sender, numbers, keyed)

        started = time.perf_counter()
        await asyncio.gather(*map(keep_sending, senders))
        seconds = time.perf_counter() - started
        require(sql.rows(self._url, f"SELECT count(*) FROM {self._JOBS}") == [(count,)], "a peer lost a job")
        return count / seconds

    def _execute(self, statement):
        with sql.connect(self._url) as connection:
            connection.execute(statement)


class Pgqueuer(_Peer):
    """On asyncpg. It has no keys, so each key is an entrypoint with a limit of 1."""

    _JOBS, _LOG = "pgqueuer", "pgqueuer_log"
    _FINISHES = """SELECT count(*) FILTER (WHERE status = 'successful'),
        extract(epoch FROM max(created) - min(created)) FROM pgqueuer_log WHERE status <> 'queued'"""

    async def start(self):
        self._senders = {}
        await (await self._sender(0)).install()
        return self

    async def _sender(self, number):
        if number not in self._senders:
            connection = await asyncpg.connect(self._url)
            self._stage.props.push_async_callback(connection.close)
            self._senders[number] = Queries(AsyncpgDriver(connection))
        return self._senders[number]

    async def _enqueue(self, queries, numbers, keyed):
        names = [f"key{n % KEYS}" if keyed else "noop" for n in numbers]
        await queries.enqueue(names, [exact_json.dumps({"n": n}) for n in numbers], [0] * len(numbers))

    async def _work(self, count, *, keyed):
        async def noop(job):
            self._ran.append(exact_json.loads(job.payload)["n"])

        connection = await asyncpg.connect(self._url)
        manager = QueueManager(Queries(AsyncpgDriver(connection)))
        for name in [f"key{n}" for n in range(KEYS)] if keyed else ["noop"]:
            manager.entrypoint(name, concurrency_limit=int(keyed))(noop)
        await manager.run(batch_size=_PGQUEUER_BATCH, mode=QueueExecutionMode.drain)
        await connection.close()


class Procrastinate(_Peer):
    """Keys are its locks."""

    _JOBS, _LOG = "procrastinate_jobs", "procrastinate_events, procrastinate_periodic_defers"
    _FINISHES = """SELECT count(*) FILTER (WHERE type = 'succeeded'), extract(epoch FROM max(at) - min(at))
        FROM procrastinate_events WHERE type <> 'deferred'"""

    async def start(self):
        logging.getLogger("procrastinate").setLevel(logging.ERROR)
        self._app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=self._url))
        await self._stage.props.enter_async_context(self._app.open_async())
        await self._app.schema_manager.apply_schema_async()

        @self._app.task(name="noop")
        async def noop(n):
            self._ran.append(n)

        self._task = noop
        return self

    async def _sender(self, _number):
        return self._app.job_manager

    async def _enqueue(self, manager, numbers, keyed):
        locks = (str(n % KEYS) if keyed else None for n in numbers)
        jobs = [
            self._task.configure(lock=lock).make_new_job(n=n) for n, lock in zip(numbers, locks, strict=True)
        ]
        await manager.batch_defer_jobs_async(jobs)

    async def _work(self, count, *, keyed):
        while len(self._ran) < count:  # it stops when every waiting job is behind a lock
            await self._app.run_worker_async(
                concurrency=_PROCRASTINATE_CONCURRENCY, wait=False, install_signal_handlers=False
            )

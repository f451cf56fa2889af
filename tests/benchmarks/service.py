"""A running `sbridge queue` with its worker, and the rates that can be taken from it."""

import time
from pathlib import Path

from bridge import exact_json
from tests.benchmarks import sql
from tests.benchmarks.raw_http import call_all
from tests.benchmarks.stage import require
from tests.support.processes import BIN, free_port

JOBS = Path(__file__).with_name("jobs.py")
BULK = 1000
KEYS = 100
CONNECTIONS = 32
WORKER_CONCURRENCY = 200


def noops(count, policy=lambda n: {}):
    return [{"kind": "noop", "args": {"n": n}, **policy(n)} for n in range(count)]


def keyed(n):
    return {"concurrency": {"key": str(n % KEYS), "limit": 1}}


def in_bulks(items):
    return [items[start : start + BULK] for start in range(0, len(items), BULK)]


class Service:
    def __init__(self, stage, database, *options, program=BIN / "sbridge"):
        self._stage, self._port, self._options, self._program = stage, free_port(), options, program
        self.database_url = stage.new_database(database)
        self.url = f"http://127.0.0.1:{self._port}"

    async def start(self, *, worker=True, token=None, **settings):
        self._token, settings = token, settings | {"QUEUE_DATABASE_URL": self.database_url}
        self.process = self._stage.spawn(
            self._program, "queue", "--port", self._port, *self._options, **settings
        )
        await self._stage.until(self._is_ready, "the queue service")
        if worker:
            await self.start_worker()
        return self

    async def start_worker(self, **settings):
        options = ["--jobs", JOBS, "--concurrency", WORKER_CONCURRENCY]
        self.worker = self._stage.spawn(self._program, "work", *options, QUEUE_URL=self.url, **settings)
        await self._stage.until(lambda: "worker_ready" in self.worker.stderr, "the worker")

    async def call(self, path, body=None, method="POST"):
        [answer] = await call_all(self._port, path, [body], method=method)
        return exact_json.loads(answer)

    async def counts(self):
        return (await self.call("/v1/stats", method="GET"))["jobs"]

    async def single_rate(self, jobs):
        return await self._submit_rate("/v1/jobs", jobs, len(jobs), CONNECTIONS)

    async def bulk_rate(self, jobs):
        return await self._submit_rate(
            "/v1/jobs/bulk", [{"jobs": some} for some in in_bulks(jobs)], len(jobs), 1
        )

    async def create_batches(self, batches):
        await call_all(self._port, "/v1/batches", batches, connections=8)

    async def drain_rate(self, count, submit):
        """`submit()` fills the paused queue. The database times the first start and the last finish."""
        await self.call("/v1/queues/default/pause")
        wanted, [(last,)] = (await self.counts())["succeeded"] + count, self._last_seq()
        await submit()
        await self.call("/v1/queues/default/resume")
        await self.wait_for_successes(wanted)
        [(done, attempts, seconds)] = sql.rows(
            self.database_url,
            f"""SELECT count(*), max(attempt), max(ended_at) - min(started_at) FROM queue_jobs
            WHERE seq > {last} AND status = 'succeeded'""",
        )
        require((done, attempts) == (count, 1), "the worker did not run each job exactly once")
        return count / seconds

    async def wait_for_successes(self, wanted):
        async def reached():
            return (await self.counts())["succeeded"] >= wanted

        await self._stage.until(reached, "every job to succeed", every=0.2)

    async def _submit_rate(self, path, bodies, count, connections):
        [(last,)], started = self._last_seq(), time.perf_counter()
        await call_all(self._port, path, bodies, connections=connections, token=self._token)
        seconds = time.perf_counter() - started
        stored = sql.rows(self.database_url, f"SELECT count(*) FROM queue_jobs WHERE seq > {last}")
        require(stored == [(count,)], "the queue did not store each job exactly once")
        return count / seconds

    def _last_seq(self):
        return sql.rows(self.database_url, "SELECT coalesce(max(seq), 0) FROM queue_requests")

    async def _is_ready(self):
        try:
            return await self.call("/v1/ready", method="GET")
        except ConnectionError:
            return False

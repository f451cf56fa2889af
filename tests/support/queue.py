"""A real queue service on a free loopback port, run in a thread of the test's own process.

with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
    job_id = queue.add(kind="reindex")          # or call `queue.url` with any client
    assert queue.status(job_id) == "ready"
"""

import asyncio
import json
import ssl
import threading
from contextlib import AsyncExitStack

import httpx
from sqlalchemy import text

from bridge.queue.domain.validation import Definitions
from bridge.queue.server import serving
from bridge.queue.settings import QueueSettings
from bridge.queue.timings import USUAL_TIMINGS
from bridge.web.queue.routes import router as page
from tests.support.waiting import PATIENCE

_UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares each client loading certificates


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


def ids(jobs):
    return [job["job_id"] for job in jobs]


def ticket(job, **fields):
    return {"job_id": job["job_id"], "attempt": job["attempt"], **fields}


class RunningQueue:
    """`jobs` are definitions by kind, and keywords are settings. With a `Clock`, time waits for `advance`."""

    def __init__(
        self,
        database_url,
        *,
        jobs=None,
        clock=None,
        port=0,
        any_kind=False,
        source=None,
        timings=USUAL_TIMINGS,
        **settings,
    ):
        self.clock = clock
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._stack = AsyncExitStack()
        self.http = httpx.Client(timeout=PATIENCE, verify=_UNUSED_TLS, trust_env=False)
        try:
            loaded = QueueSettings.load(QUEUE_DATABASE_URL=database_url, **settings)
            definitions = Definitions(jobs or {}, any_kind or jobs is None, source)
            service = serving(loaded, "127.0.0.1", port, definitions, page, clock, timings)
            self.url, self.service = self.run(self._stack.enter_async_context(service))
        except BaseException:
            self.close()
            raise
        self.http.base_url = self.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self._thread.is_alive():
            self.run(self._stack.aclose())
            self.http.close()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def run(self, coroutine):
        """On the service's own event loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    def advance(self, seconds):
        self.clock.now += seconds
        due = self.service.timer.due  # not `timer.tick`, which would take this for a step of the clock
        while self.run(due.run(*self.run(self.service.store.read(due.look)))) <= 0:
            pass

    def sweep(self):
        self.run(self.service.timer.due.sweep(self.clock.now))

    def sql(self, statement, **parameters):
        """Runs and commits a statement of the test's own, and gives its rows."""

        def run(connection):
            result = connection.execute(text(statement), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None

        return self.run(self.service.store._database.write(run))

    def request(self, method, path, body=None, headers=None):
        """`body` is JSON data or bytes."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        return self.http.request(method, path, content=content, headers=headers)

    def expect(self, code, method, path, body=None, headers=None):
        reply = self.request(method, path, body, headers)
        assert reply.status_code == code, reply.text
        return reply.json()

    def read(self, path, **query):
        return self.expect(200, "GET", httpx.URL(path, params=query))

    def post(self, path, body=None):
        return self.expect(200, "POST", path, body)

    def submit(self, headers=None, code=202, **fields):
        return self.expect(code, "POST", "/v1/jobs", {"kind": "task", **fields}, headers)

    def add(self, **fields):
        """The id of a job that must be created."""
        answer = self.submit(**fields)
        assert answer["outcome"] == "created"
        return answer["job_id"]

    def bulk(self, jobs):
        return self.post("/v1/jobs/bulk", {"jobs": [{"kind": "task", **job} for job in jobs]})["results"]

    def job(self, job_id):
        return self.read(f"/v1/jobs/{job_id}")

    def status(self, job_id):
        return self.job(job_id)["status"]

    def statuses(self, job_ids):
        return [self.status(job_id) for job_id in job_ids]

    def jobs(self, **filters):
        """Oldest first, over all pages."""
        found, query = [], {"limit": 1000, **filters}
        while True:
            page = self.read("/v1/jobs", **query)
            found += page["jobs"]
            if page["next_cursor"] is None:
                return found[::-1]
            query["cursor"] = page["next_cursor"]

    def counts(self):
        return {status: count for status, count in self.read("/v1/stats")["jobs"].items() if count}

    def work(self, **fields):
        return self.post("/v1/work", {"worker": "test", **fields})

    def claim(self, count=1000, **fields):
        return self.work(claim=count, **fields)["jobs"]

    def take(self, **fields):
        [job] = self.claim(1, **fields)
        return job

    def finish(self, *jobs, ok=True, **fields):
        """Gives the ids that are lost."""
        return self.work(finished=[ticket(job, ok=ok, **fields) for job in jobs])["lost"]

    def fail(self, *jobs, error="it broke", **fields):
        return self.finish(*jobs, ok=False, error=error, **fields)

    def ask(self, job, type="step", name="name", **fields):
        """Gives the step as it is recorded, or else the whole answer."""
        [answer] = self.work(asks=[ticket(job, step={"type": type, "name": name, **fields})])["answers"]
        return answer.get("steps", [answer])[0]

    def suspend(self, job):
        return self.finish(job, ok=False, waits=True)

    def signal(self, name, data=None, code=202, **fields):
        return self.expect(code, "POST", "/v1/signals", {"name": name, "data": data, **fields})

    def run_next(self, **fields):
        job = self.take(**fields)
        assert self.finish(job) == []
        return job

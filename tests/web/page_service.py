"""`sbridge web` on a free loopback port, in a thread of the test's own process."""

import asyncio
import math
import threading
from contextlib import AsyncExitStack

import httpx

from bridge.jobs.client.connection import QueueConnection
from bridge.web.service.reading import Pace
from bridge.web.service.server import listen_for_page, serving
from bridge.web.service.settings import WebSettings
from tests.support.queue import Clock
from tests.support.waiting import PATIENCE, until


class RunningPage:
    """What it has read stays fresh until `clock` is moved. Other keywords are those of `Pace`."""

    def __init__(self, routes, queue_url=None, queue_token="", tokens="", clock=None, access=None, **pace):
        self.clock, self._stack, self._loop = clock or Clock(), AsyncExitStack(), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        settings = WebSettings.load(BRIDGE_ADMIN_TOKENS=tokens, **access or {})
        queue = queue_url and QueueConnection.load(QUEUE_URL=queue_url, QUEUE_TOKEN=queue_token)
        listener, pace = (
            listen_for_page(settings, "127.0.0.1", 0),
            Pace(clock=self.clock, **{"patience": PATIENCE, "peeks": math.inf} | pace),
        )
        self.url = self._run(
            self._stack.enter_async_context(serving(settings, routes, queue, listener, pace))
        )
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, verify=False, trust_env=False)

    def close(self):
        self.http.close()
        self._run(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def read(self, view, **query):
        return self.http.get(f"/page/{view}", params=query).raise_for_status().json()

    def post(self, call, code=200, **body):
        reply = self.http.post(f"/page/{call}", json=body)
        assert reply.status_code == code, reply.text
        return reply.json()

    def operations(self):
        return self.read("dead-letters")["operations"]

    def ended_operations(self):
        until(lambda: (found := self.operations()) and all(each["ended_at"] for each in found), "their end")
        return self.operations()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

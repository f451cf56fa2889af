"""Somebody else's `/v1/jobs`, on a real socket. It keeps what it is sent, and answers as it is told."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from tests.support.waiting import PATIENCE


@dataclass
class Answer:
    status: int = 202
    body: object = None  # bytes, or JSON data
    headers: dict = field(default_factory=dict)
    after: threading.Event | None = None  # the answer waits for this
    hang_up: bool = False


@dataclass
class Call:
    method: str
    path: str
    headers: dict
    content: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def body(self):
        return json.loads(self.content)


def accept_bulks(call):
    """A script for a target that takes bulk POSTs too."""
    return Answer(200, {"results": [{"code": 202}] * len(call.body["jobs"])}) if "bulk" in call.path else None


class Target:
    """`script` maps a Call to an Answer, or to None for a 202. Each Idempotency-Key makes one job."""

    def __init__(self, tls=None):
        self.script = lambda call: None
        self.calls = []
        self._closing = False
        self.jobs = {}  # body by Idempotency-Key
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._start(tls))
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}/v1/jobs"

    def always(self, *arguments, **options):
        self.script = lambda call: Answer(*arguments, **options)

    def posted(self, name="n"):
        """That field of each body, in the order of the POSTs."""
        return [call.body.get(name) for call in list(self.calls) if call.method == "POST"]

    def close(self):
        self._closing = True
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    async def _start(self, tls):
        self._runner = web.ServerRunner(web.Server(self._answer), shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()

    async def _answer(self, request):
        call = Call(request.method, request.path_qs, request.headers.copy(), await request.content.read())
        answer, key = self.script(call) or Answer(), request.headers.get("Idempotency-Key")
        body = {"detail": "as scripted"}
        if key and answer.status < 300:
            self.jobs.setdefault(key, call.body)
            body = {"job_id": f"job-{key}", "status_url": f"/v1/jobs/job-{key}"}
        self.calls.append(call)
        while answer.after and not (answer.after.is_set() or self._closing):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        if answer.hang_up:
            request.transport.abort()
        body = body if answer.body is None else answer.body
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(status=answer.status, body=content, headers=answer.headers)


@pytest.fixture
def target():
    server = Target()
    yield server
    server.close()

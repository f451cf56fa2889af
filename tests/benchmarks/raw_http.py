"""A stand-in target and a client, on bare sockets: what they spend is taken from what is measured."""

import asyncio
import os
import re
import time
from collections import Counter
from contextlib import asynccontextmanager, closing

import httptools

from bridge import exact_json
from tests.benchmarks.stage import CannotMeasure, require

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


class Target:
    """Accepts every job, single or in bulk, and answers after `delay`."""

    def __init__(self, delay):
        self.delay = delay
        self.posts = Counter()  # by correlation
        self.arrivals = {}

    @asynccontextmanager
    async def serving(self):
        server = await asyncio.get_running_loop().create_server(lambda: _Caller(self), "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1/jobs"
        with closing(server):
            yield self

    def accept(self, correlation):
        self.posts[correlation] += 1
        self.arrivals.setdefault(correlation, time.perf_counter())
        job_id = os.urandom(16).hex()
        return {"job_id": job_id, "status": "ready", "outcome": "created", "status_url": f"/v1/jobs/{job_id}"}

    def check(self, correlations):
        require(self.posts == Counter(correlations), "the target did not get each message exactly once")


class _Caller(asyncio.Protocol):
    def __init__(self, target):
        self._target, self._parser = target, httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._url, self._headers, self._chunks = b"", {}, []

    def on_url(self, part):
        self._url += part

    def on_header(self, name, value):
        self._headers[name.lower()] = value

    def on_body(self, chunk):
        self._chunks.append(chunk)

    def on_message_complete(self):
        accept = self._target.accept
        if self._url.endswith(b"/bulk"):
            jobs = exact_json.loads(b"".join(self._chunks))["jobs"]
            status, reply = 200, {"results": [{"code": 202, **accept(job["correlation_id"])} for job in jobs]}
        else:
            status, reply = 202, accept(self._headers[b"x-correlation-id"].decode())
        self._chunks.clear()
        asyncio.get_running_loop().call_later(
            self._target.delay, self._answer, status, exact_json.dumps(reply)
        )

    def _answer(self, status, content):
        if not self._transport.is_closing():
            self._transport.write(_framed(b"HTTP/1.1 %d OK" % status, content))


def _framed(head, content):
    return b"%b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        head,
        len(content),
        content,
    )


async def call_all(port, path, bodies, *, connections=1, method="POST", token=None):
    """Each connection sends a request whenever it has had an answer. Gives the answers, unparsed."""
    head, answers, bodies = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}".encode(), [], iter(bodies)
    head += f"\r\nAuthorization: Bearer {token}".encode() if token else b""

    async def keep_calling():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            for body in bodies:
                writer.write(_framed(head, exact_json.dumps(body)))
                headers = await reader.readuntil(b"\r\n\r\n")
                answers.append(await reader.readexactly(int(_LENGTH.search(headers)[1])))
                if not headers.startswith(b"HTTP/1.1 2"):
                    raise CannotMeasure(f"{path} answered {answers[-1][:200]}")

    await asyncio.gather(*(keep_calling() for _ in range(connections)))
    return answers

"""A load balancer in front of the queue services, which can refuse a tenant or lose a reply."""

import asyncio
import itertools
import re
import secrets
from collections import Counter
from contextlib import asynccontextmanager, closing, contextmanager, suppress

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_KEY = re.compile(rb'(idempotency[-_]key"?: ?"?)[0-9a-f]{32}', re.IGNORECASE)
_SUBMIT = re.compile(rb"POST /v1/jobs(/bulk)? ")
_TENANT = re.compile(rb"\r\nx-tenant: (\w+)", re.IGNORECASE)
_DROPPABLE = re.compile(rb"POST /v1/(jobs|jobs/bulk|work) ")


class Proxy:
    def __init__(self, ports, random, *, scramble_keys=False):
        self.to_drop = self.dropped = 0
        self.statuses = Counter()  # of the queue's own replies
        self.refusals = Counter()  # by tenant
        self._refused = {}  # the reply that each of these tenants gets
        self._ports, self._random, self._scramble_keys = ports, random, scramble_keys
        self._turns = itertools.cycle(ports)
        self._relays = set()

    @asynccontextmanager
    async def serving(self):
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with closing(server):
            yield self
        for relay in self._relays:
            relay.cancel()

    @contextmanager
    def refusing(self, tenant, status, retry_after=None):
        """Meanwhile the tenant's submits get this status, and do not reach the queue."""
        header = f"Retry-After: {retry_after}\r\n" if retry_after else ""
        self._refused[tenant] = f"HTTP/1.1 {status} Refused\r\n{header}Content-Length: 0\r\n\r\n".encode()
        yield
        self._refused.pop(tenant, None)

    def _accept(self, reader, writer):
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, from_caller, to_caller):
        with closing(to_caller), suppress(OSError, asyncio.IncompleteReadError):
            while await self._pass_on(await _read(from_caller), to_caller):
                pass

    async def _pass_on(self, request, to_caller):
        """False if the reply is lost."""
        tenant = _SUBMIT.match(request) and (named := _TENANT.search(request)) and named[1].decode()
        if tenant in self._refused:
            self.refusals[tenant] += 1
            to_caller.write(self._refused[tenant])
            return True
        if self._scramble_keys:
            request = _KEY.sub(lambda found: found[1] + secrets.token_hex(16).encode(), request)
        from_service, to_service = await self._connect()
        with closing(to_service):
            to_service.write(request)
            reply = await _read(from_service)
        status = int(reply.split(maxsplit=2)[1])
        self.statuses[status] += 1
        if self.to_drop and status < 300 and _DROPPABLE.match(request) and self._random.random() < 0.5:
            self.to_drop, self.dropped = self.to_drop - 1, self.dropped + 1
            return False
        to_caller.write(reply)
        return True

    async def _connect(self):
        for port in (next(self._turns), *self._ports):
            with suppress(ConnectionRefusedError):
                return await asyncio.open_connection("127.0.0.1", port)
        raise ConnectionRefusedError


async def _read(reader):
    """One request or reply."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    return head + await reader.readexactly(int(length[1]) if length else 0)

"""Real replicas in virtual time, with the ledger's real queries, between a fake bus and a fake target."""

import asyncio
import contextlib
import json
import random
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

from sqlalchemy import create_engine

from bridge.db.database import DatabaseUnavailable
from bridge.drain.domain.timings import DEFAULT_TIMINGS
from bridge.drain.domain.verdict import Reply
from bridge.drain.ledger.schema import metadata
from bridge.drain.ledger.shared_state import set_paused
from bridge.drain.runtime.once import drain_once
from bridge.drain.runtime.replica import Replica
from bridge.drain.runtime.route import Route
from bridge.drain.settings import UNNAMED, BridgeSettings
from bridge.drain.target.rate_limit import PostRateLimit
from tests.drain.flow.fake_bus import Broker, FakeBus, Sent
from tests.drain.flow.virtual_time import VirtualTimeLoop

CONCURRENCY, TICK, TIMEOUT, HOUR = 16, 30, 90, 3600
ACCEPT, REJECT, FAIL = Reply(202), Reply(422), Reply(500)
HANG = Reply(None, error="no answer", timed_out=True)
REPLIES = {
    "good": ACCEPT,
    "invalid": REJECT,
    "failing": FAIL,
    "hanging": HANG,
    "limited": Reply(429),
    "deferred": Reply(503, retry_after=60),
}


def by_tenant(message, now):
    return REPLIES[message.tenant]


class InlineLedger:
    """Stands in for `Ledger`, and runs each transaction on the loop's own thread."""

    scope = "entity"

    def __init__(self, loop, timings):
        self.timings, self._loop = timings, loop
        self.down, self.commit_seconds = False, 0.002
        self._connection = create_engine("sqlite://", isolation_level="AUTOCOMMIT").connect()
        metadata.create_all(self._connection)

    def now(self):
        return 10**9 + self._loop.time()

    def set_clock(self, connection):
        pass

    async def read(self, work):
        if self.down:
            raise DatabaseUnavailable("the database is unavailable")
        return work(self._connection)

    async def write(self, work):
        await asyncio.sleep(self.commit_seconds)
        return await self.read(work)

    async def write_grouped(self, work, item):
        return await self.write(lambda connection: work(connection, [item])[0])

    def close(self):
        self._connection.close()
        self._connection.engine.dispose()


class FakeTarget:
    """Stands in for one replica's `TargetClient`."""

    def __init__(self, world, settings):
        self._world, self.rate_limit = world, PostRateLimit(settings.rate_limit)
        self.retries = self.most_retries = 0  # under way

    async def post(self, request, turn=None):
        world = self._world
        message = world.messages[request.sequence_number - 1]
        assert json.loads(request.content)["tenant"] == message.tenant
        reply, retry = world.answer(message, world.now), bool(message.posts)
        message.posts.append((world.now, reply))
        if turn:
            turn.use()
        self.retries += retry
        self.most_retries = max(self.most_retries, self.retries)
        try:
            await asyncio.sleep(TIMEOUT if reply is HANG else world.answer_seconds(reply))
        finally:
            self.retries -= retry
        if reply.succeeded:
            assert message.accepted_at is None, "it was accepted twice"
            message.accepted_at = world.now
        return reply


class World:
    """`answer` maps a message and the time to a Reply. Without a `ceiling`, replicas catch up.

    Keywords in capitals are settings, and the others are options of the broker.
    """

    def __init__(
        self, answer=by_tenant, *, seed=1, replicas=1, ceiling=None, timings=DEFAULT_TIMINGS, **more
    ):
        self._runner = asyncio.Runner(loop_factory=VirtualTimeLoop)
        self._loop, self.random, self.answer = self._runner.get_loop(), random.Random(seed), answer
        self._errors = []
        self._loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self.settings = BridgeSettings.load(
            SERVICEBUS_CONNECTION_STRING="Endpoint=sb://localhost;SharedAccessKeyName=a;SharedAccessKey=b",
            BRIDGE_TARGET_URL="http://localhost/v1/jobs",
            SERVICEBUS_DRAIN_MAX_MESSAGES=ceiling or 50,
            SERVICEBUS_DRAIN_CATCH_UP=not ceiling,
            **{name: more.pop(name) for name in list(more) if name.isupper()},
        )
        self.timings, self.broker = timings, Broker(self.random, **more)
        self.ledger, self.messages = InlineLedger(self._loop, timings), []
        self.answer_seconds = lambda reply: self.random.uniform(0.02, 0.1 if reply is ACCEPT else 0.03)
        self._started = []
        self.replicas = [self.start() for _ in range(replicas)]

    @property
    def now(self):
        return self._loop.time()

    @property
    def route(self):
        return self.replicas[0].route

    def run(self, until):
        self._runner.run(asyncio.sleep(until - self.now))
        for replica in self._started:
            if replica.task.done():
                replica.task.result()
        assert self._errors == []

    def after(self, seconds, action):
        self._loop.call_later(seconds, action)

    def send(self, tenant, count=1, **fields):
        for _ in range(count):
            self.messages.append(message := Sent(len(self.messages) + 1, tenant, self.now, **fields))
            if self.settings.sessions:
                message.session = message.session or str(message.number)
            self.broker.add(message)

    def traffic(self, per_second, until, **shares):
        at = 0
        while (at := at + self.random.expovariate(per_second)) < until - self.now:
            self.after(at, partial(self.send, *self.random.choices(list(shares), list(shares.values()))))

    def warm_up(self, count=50):
        self.send("good", count)
        self.run(self.now + 5)

    def start(self):
        replica = SimpleNamespace(route=None, stop=asyncio.Event())
        replica.task = self._loop.create_task(self._serve(replica))
        self._started.append(replica)
        return replica

    def restart(self, index=0):
        self.replicas[index].stop.set()
        self.replicas[index] = self.start()

    def drain(self):
        """As `sbridge drain`."""

        async def once():
            async with asyncio.timeout(600):
                return await drain_once([self._new_route()])

        return self._runner.run(once())[UNNAMED]

    def set_paused(self, paused):
        self._runner.run(set_paused(self.ledger, paused))

    def of(self, tenant):
        return [message for message in self.messages if message.tenant == tenant]

    def posts(self):
        return sum(len(message.posts) for message in self.messages)

    def dead(self):
        return [message for message in self.messages if message.dead_reason]

    def close(self):
        """Every world is held to `Retry-After`, and loses no message."""
        with contextlib.closing(self.ledger), self._runner:
            for message in self.messages:
                gone = message.number not in self.broker.messages
                assert not gone or message.accepted_at or message.dead_reason or message.correlation
                for (at, reply), (next_at, _) in pairwise(message.posts):
                    assert next_at - at >= (reply.retry_after or 0)

    def _new_route(self):
        bus = FakeBus(self.broker, self.timings)
        return Route(UNNAMED, self.settings, bus, self.ledger, FakeTarget(self, self.settings))

    async def _serve(self, handle):
        handle.route = self._new_route()
        async with Replica([handle.route]).running() as replica:
            while not handle.stop.is_set():
                replica.tick(TICK)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(handle.stop.wait(), TICK)
        assert replica.health.bug is None


def waits(messages):
    """From each one's sending to its acceptance, shortest first."""
    return sorted((message.accepted_at or float("inf")) - message.sent_at for message in messages)


def longest_wait(messages):
    return waits(messages)[-1]

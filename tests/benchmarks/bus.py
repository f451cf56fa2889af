"""The queue on the bus that a benchmark fills, and the two yardsticks that drain it with no bridge."""

import asyncio
import time
import uuid

import httpx
from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusClient

from bridge import exact_json
from bridge.drain.bus.sdk_internals.locks import take_expiry
from tests.benchmarks.stage import require

BUS_DELAY = 0.005
_SESSION_QUEUE = "benchmark-sessions"
_BODY_BYTES = 1024
_SEND_BYTES = 200 * 1024  # the Standard tier takes 256 KiB at once


def job_body(padding):
    return exact_json.dumps({"kind": "noop", "args": {"n": 0, "padding": padding}})


_BODY = job_body("x" * (_BODY_BYTES - len(job_body(""))))


async def open_bus(stage, *, local=False):
    connection_string = None if local else stage.options.connection_string
    return await Bus(stage, connection_string or await _start_local_bus(stage), stage.options.entity).open()


async def open_session_bus(stage):
    """Always a local one, since the queue that the options name has no sessions."""
    connection_string = await _start_local_bus(stage, "--session-queue", _SESSION_QUEUE)
    return await SessionBus(stage, connection_string, _SESSION_QUEUE).open()


async def _start_local_bus(stage, *options):
    process = stage.start("bus", "--port", 0, "--delay", BUS_DELAY, *options)
    line = await stage.until(lambda: process.stdout.strip(), "the local bus")
    return line.partition("=")[2].strip("'")


class Bus:
    def __init__(self, stage, connection_string, entity):
        self._stage, self._entity = stage, entity
        self._client = ServiceBusClient.from_connection_string(connection_string)
        self.settings = {
            "SERVICEBUS_CONNECTION_STRING": connection_string,
            "SERVICEBUS_REQUEST_QUEUE": self._entity,
        }

    async def open(self, **peeker_options):
        enter = self._stage.props.enter_async_context
        await enter(self._client)
        self._sender = await enter(self._client.get_queue_sender(self._entity))
        self._peeker = await enter(self._client.get_queue_receiver(self._entity, **peeker_options))
        return self

    def _new_message(self, body, correlation, **fields):
        return ServiceBusMessage(body, correlation_id=correlation, **fields)

    async def is_empty(self):
        return not await self._peeker.peek_messages(sequence_number=1)

    async def require_empty(self):
        require(await self.is_empty(), f"'{self._entity}' holds messages, which a benchmark would consume")

    async def send(self, count, body=_BODY):
        """Gives their correlation ids."""
        return await self.send_all([body] * count, len(body))

    async def send_all(self, bodies, size, subject=None):
        messages = [self._new_message(body, uuid.uuid4().hex, subject=subject) for body in bodies]
        step = max(1, _SEND_BYTES // (size + 256))
        for start in range(0, len(messages), step):
            some = messages[start : start + step]
            await self._sender.send_messages(some if len(some) > 1 else some[0])
        return [each.correlation_id for each in messages]

    async def fill(self, count):
        await self.require_empty()
        return await self.send(count)

    async def serial_rate(self, count, target):
        """The usual hand-written bridge: receive one, POST it, complete it."""
        correlations = await self.fill(count)
        async with httpx.AsyncClient() as http:

            async def forward(receiver, message):
                headers = {"X-Correlation-Id": message.correlation_id}
                (
                    await http.post(target.url, content=b"".join(message.body), headers=headers)
                ).raise_for_status()
                await receiver.complete_message(message)

            rate = await self.receive_rate(correlations, 1, forward)
        target.check(correlations)
        return rate

    async def ceiling_rate(self, count):
        """The SDK alone: receive a hundred, and complete them together."""
        return await self.receive_rate(
            await self.fill(count), 100, lambda by, message: by.complete_message(message)
        )

    async def receive_rate(self, correlations, at_once, handle):
        """Timed from the end of the first round, which pays for imports and connections."""
        waiting, started = set(correlations), None
        async with self._client.get_queue_receiver(self._entity) as receiver:
            while waiting:
                messages = await receiver.receive_messages(min(at_once, len(waiting)), max_wait_time=30)
                received = {message.correlation_id for message in messages}
                require(received and received <= waiting, "the bus did not deliver exactly what was sent")
                waiting -= received
                await asyncio.gather(*(handle(receiver, message) for message in messages))
                if started is None:
                    started, timed = time.perf_counter(), len(waiting)
            seconds = time.perf_counter() - started
        await self.require_empty()
        return timed / seconds


class SessionBus(Bus):
    """Each message is the only one of its session."""

    def __init__(self, stage, connection_string, entity):
        super().__init__(stage, connection_string, entity)
        self.settings["SERVICEBUS_SESSIONS"] = True

    async def open(self):
        """The local bus shows every session's messages to a peek that names the empty session."""
        await super().open(session_id="")
        take_expiry(self._peeker.session)  # that peek needs no lock
        return self

    def _new_message(self, body, correlation, **fields):
        return ServiceBusMessage(body, correlation_id=correlation, session_id=correlation, **fields)

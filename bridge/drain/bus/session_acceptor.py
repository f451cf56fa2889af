"""Accepts an entity's sessions on one connection, and replaces that when it is cut or goes silent."""

import asyncio
from typing import Self

from azure.servicebus import NEXT_AVAILABLE_SESSION

from bridge.drain.bus.client import OPEN_SECONDS, Bus, cancel_all, close_quietly
from bridge.drain.bus.sdk_internals.session_link import SessionLink
from bridge.drain.bus.sdk_internals.shared_connection import SharedConnection, connection_error
from bridge.drain.bus.session import Session

_CHECKS_PER_SILENCE = 10
_FAILURES_PER_CONNECTION = 3


class SessionAcceptor:
    """Connects when a session is first asked for. Leaving it frees every session that is still locked."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._check_interval = bus.timings.session_silence / _CHECKS_PER_SILENCE
        self._connection: SharedConnection | None = None
        self._tasks: set[asyncio.Task[None]] = set()  # one for each connection that is not yet closed

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_all(self._tasks)

    async def accept(self, *, idle: bool = False) -> Session:
        """Locks the next session. The broker answers with an OperationTimeoutError if it has none."""
        timings = self._bus.timings
        wait = timings.idle_accept if idle else timings.session_accept
        await self._bus.operations.allowance.wait()
        self._bus.operations.count("accept_session")
        receiver = self._bus.receiver(session_id=NEXT_AVAILABLE_SESSION, max_wait_time=wait)
        link = SessionLink(receiver, self._connect)
        async with asyncio.timeout(wait + OPEN_SECONDS):
            await receiver.__aenter__()
        return Session(receiver, link, self._bus)

    def record_failure(self, error: Exception) -> None:
        """Replaces a connection on which requests keep failing: the broker may have lost its token."""
        self._bus.record_failure(error)
        if self._bus.failures >= _FAILURES_PER_CONNECTION and self._connection and not self._connection.error:
            for task in self._tasks:
                task.cancel()

    async def _connect(self) -> SharedConnection:
        if self._connection is None or self._connection.error:
            self._connection, self._tried = SharedConnection(self._bus.receiver()), asyncio.Event()
            self._tasks.add(task := asyncio.create_task(self._run(self._connection, self._tried)))
            task.add_done_callback(self._tasks.discard)
        connection = self._connection
        await self._tried.wait()
        if connection.error:
            raise connection.error
        return connection

    async def _run(self, connection: SharedConnection, tried: asyncio.Event) -> None:
        """Sets `tried` when the connection is signed in or has failed."""
        tasks: list[asyncio.Task[None]] = []
        try:
            async with asyncio.timeout(OPEN_SECONDS):
                await connection.open()
            signing_in = self._keep_signed_in(connection, tried)
            duties = connection.read(), connection.writer.run(), signing_in, self._watch(connection)
            tasks += map(asyncio.create_task, (*duties, self._keep_pinging(connection)))
            await asyncio.gather(*tasks)
        except OSError as error:
            connection.fail(connection_error(str(error) or "no answer in time"))
        except Exception as error:
            connection.fail(error)
        finally:
            connection.fail(connection_error("the connection was closed"))
            tried.set()
            await cancel_all(tasks)
            await close_quietly(connection)

    async def _keep_signed_in(self, connection: SharedConnection, signed_in: asyncio.Event) -> None:
        while True:
            async with asyncio.timeout(OPEN_SECONDS):
                await connection.sign_in()
            signed_in.set()
            await asyncio.sleep(self._check_interval)

    async def _keep_pinging(self, connection: SharedConnection) -> None:
        """Requests and renewals come too seldom to show that a connection has gone silent."""
        while True:
            await asyncio.sleep(self._bus.timings.session_accept)
            await connection.ping()

    async def _watch(self, connection: SharedConnection) -> None:
        """Counts checks and not seconds, so that a pause of this process is not taken for silence."""
        silent_checks = 0
        while silent_checks < _CHECKS_PER_SILENCE:
            since = connection.unanswered_since
            await asyncio.sleep(self._check_interval)
            await connection.writer.add_heartbeat_if_due()
            silent_checks = silent_checks + 1 if since and since == connection.unanswered_since else 0
        raise TimeoutError

"""The link of one session, on a shared connection."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any, cast

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import SessionLockLostError

from bridge.drain.bus.sdk_internals.shared_connection import SharedConnection

_NO_SIGN_IN = SimpleNamespace(auth_type=None)


class SessionLink:
    """Makes a session's receiver attach on the connection that `connect` gives, when it is opened."""

    def __init__(
        self, receiver: ServiceBusReceiver, connect: Callable[[], Awaitable[SharedConnection]]
    ) -> None:
        self._receiver: Any = receiver
        self._connect = connect
        self._link: Any = None
        self._arrived: list[tuple[Any, Any]] = []
        self._withdrawing = False
        cast(Any, receiver)._open = self._open

    @property
    def is_open(self) -> bool:
        return bool(self._receiver._running)

    @property
    def has_connection(self) -> bool:
        return self._shared.error is None

    async def receive(self, seconds: float) -> ServiceBusReceivedMessage | None:
        """Asks for one message. If none comes in time, the request stands for the next call."""
        return await self._take_after(self._ask, seconds)

    async def withdraw(self, seconds: float) -> ServiceBusReceivedMessage | None:
        """Takes the request back. Returns the message if the broker had already sent one."""
        return await self._take_after(self._drain, seconds)

    async def close(self) -> None:
        """Returns when the broker has freed the session."""
        await self._receiver.close()
        while not self._listener.ended:
            await self._listener.listen()

    async def _open(self, timeout: float | None = None) -> None:
        """The SDK calls this before every operation, and its own would reconnect after a failure."""
        if self._receiver._running:
            return
        if self._link:
            raise SessionLockLostError()
        shared = self._shared = await self._connect()
        self._receiver._create_handler(_NO_SIGN_IN)
        client = self._receiver._handler
        client._message_received_async = self._on_transfer
        try:
            await shared.begin(client)
            self._listener = client._connection
            while not await client._client_ready_async():
                await self._listener.listen()
        except BaseException:
            await self._receiver._close_handler()
            raise
        self._link, self._receiver._running = client._link, True
        self._link._incoming_flow = self._on_flow

    async def _take_after(
        self, step: Callable[[], Awaitable[None]], seconds: float
    ) -> ServiceBusReceivedMessage | None:
        await self._open()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._receiver._do_retryable_operation(step)  # which gives errors their public types
        return self._receiver._build_received_message(self._arrived.pop()) if self._arrived else None

    async def _ask(self) -> None:
        if not self._arrived and self._link.current_link_credit < 1:
            await self._link.flow(link_credit=1)
        await self._listen_until(lambda: bool(self._arrived))

    async def _drain(self) -> None:
        self._withdrawing = True
        await self._link.flow(link_credit=0, drain=True)
        await self._listen_until(lambda: not self._withdrawing)

    async def _listen_until(self, done: Callable[[], bool]) -> None:
        while not done():
            self._link.get_state()  # raises if the broker has detached it
            await self._listener.listen()

    async def _on_flow(self, frame: Any) -> None:
        handle, delivery_count, credit = frame[4:7]
        if handle is not None and not credit:
            self._link.delivery_count, self._withdrawing = delivery_count, False

    async def _on_transfer(self, frame: Any, transferred: Any) -> None:
        self._arrived.append((frame, transferred))

"""One connection for many receivers.

The SDK opens a connection for each receiver, and sleeps while it opens and closes one. Here the receivers of
sessions share a connection, and each is woken by the frames that it waits for.
"""

import asyncio
import time
from typing import Any, cast

from azure.servicebus._pyamqp.constants import SessionState
from azure.servicebus._pyamqp.error import AMQPConnectionError, ErrorCondition
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.aio._async_utils import create_authentication

from bridge.drain.bus.sdk_internals.frame_writer import FrameWriter
from bridge.drain.bus.sdk_internals.management_link import mend_management_link


class SharedConnection:
    """The connection, token and management link of a receiver that never attaches, for others to use.

    `read` and `writer.run` must run while it is open. No other task touches the socket, so no SDK call is
    suspended halfway through sending.
    """

    def __init__(self, receiver: ServiceBusReceiver) -> None:
        self.error: Exception | None = None  # why it cannot be used any more
        self.unanswered_since: float | None = None  # since when an answer is due and nothing has arrived
        self._receiver: Any = receiver
        self._connection: Any = None

    async def open(self) -> None:
        self._receiver._create_handler(await cast(Any, create_authentication)(self._receiver))
        self._client = client = self._receiver._handler
        client._keep_alive_interval = 0
        try:
            await client.open_async()
        finally:
            self._connection = client._connection
        self.writer = FrameWriter(self._connection)
        self._token, client._cbs_authenticator = client._cbs_authenticator, None  # only `sign_in` sends it
        self._share(client)

    async def read(self) -> None:
        connection, channels = self._connection, self._connection._incoming_endpoints
        while connection._can_read():
            number, frame = await connection._transport.receive_frame()
            self.unanswered_since = None
            channel = channels.get(number)  # looked up first, because its last frame removes it
            await connection._process_incoming_frame(number, frame)
            if channel := channel or channels.get(number):  # and its first frame adds it
                channel._connection.wake()
        raise connection._error or connection_error("the broker closed the connection")

    async def sign_in(self) -> None:
        """Sends a token if one is due, and waits until the broker has taken it."""
        while not await self._token.handle_token():
            await self._client._connection.listen()

    def expect_answer(self) -> None:
        self.unanswered_since = self.unanswered_since or time.monotonic()

    async def begin(self, client: Any) -> None:
        """Gives an SDK client a channel of its own, because Azure allows only 255 links on one."""
        windows = {"incoming_window": client._incoming_window, "outgoing_window": client._outgoing_window}
        client._session = self._connection.create_session(**windows)
        client.mgmt_request_async = self._call_management
        self._share(client)
        self.expect_answer()
        await client._session.begin()

    async def ping(self) -> None:
        """Begins a channel and ends it. The broker must answer that, and it reaches no entity."""
        channel = self._connection.create_session()
        listener = channel._connection = _ChannelListener(self, self._connection, channel)
        self.expect_answer()
        await channel.begin()
        while channel.state is not SessionState.MAPPED:
            await listener.listen()
        await channel.end()

    def fail(self, error: Exception) -> None:
        """Makes every call on the connection raise the error."""
        self.error = self.error or error
        for channel in self._connection._outgoing_endpoints.values() if self._connection else ():
            if isinstance(channel._connection, _ChannelListener):
                channel._connection.wake()

    async def close(self) -> None:
        """Frees the sessions that are still locked, if the broker can be reached."""
        self._receiver._handler = None
        if self._connection:
            await self._connection.close()

    def _share(self, client: Any) -> None:
        listener = _ChannelListener(self, self._connection, client._session)
        client._connection = client._session._connection = listener
        client._external_connection = True

    async def _call_management(self, *request: Any, **options: Any) -> Any:
        await mend_management_link(self._receiver)  # the calling session has no such link of its own
        self.expect_answer()
        return await self._client.mgmt_request_async(*request, **options)


class _ChannelListener:
    """Stands in for the connection on one channel. Where the SDK would read a frame, it waits for one."""

    def __init__(self, shared: SharedConnection, connection: Any, channel: Any) -> None:
        self._shared, self._connection, self._channel = shared, connection, channel
        self._heard = asyncio.Event()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    @property
    def ended(self) -> bool:
        return bool(self._shared.error) or self._channel.state is SessionState.UNMAPPED

    async def listen(self, **_: object) -> None:
        if self.ended:
            raise self._shared.error or connection_error("the channel was closed")
        await self._heard.wait()

    def wake(self) -> None:
        self._heard.set()
        self._heard.clear()


def connection_error(reason: str) -> Exception:
    """An error that the SDK passes on to its callers as a ServiceBusConnectionError."""
    return AMQPConnectionError(ErrorCondition.SocketError, description=reason)

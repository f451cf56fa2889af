"""A receiver's connection, whose socket only one task reads.

Each of the SDK's calls polls the socket for its answer, one frame in each pass of the event loop. Behind a
stream of deliveries that takes longer than a lock lasts. Here a call waits while that one task reads for it.
"""

import asyncio
import contextlib
from typing import Any, cast

from azure.servicebus.aio import ServiceBusReceiver

from bridge.drain.bus.sdk_internals.frame_writer import FrameWriter


class OwnConnection:
    """Takes over an open receiver's connection. `read` and `writer.run` must run while it is in use."""

    def __init__(self, receiver: ServiceBusReceiver) -> None:
        self._client = cast(Any, receiver._handler)
        connection = self._client._connection
        self.writer = FrameWriter(connection)
        self._read_frame, connection.listen = connection.listen, self._listen
        self._heard, self._has_reader = asyncio.Event(), True

    async def read(self) -> None:
        """Returns if the SDK closes the receiver. A call that fails does that, and then raises the cause."""
        try:
            while not self._client._shutdown:
                await self._read_frame(wait=True)
                self._heard.set()
        finally:
            self._has_reader = False

    async def _listen(self, wait: float = 0, batch: int = 1) -> None:
        """The SDK calls it to wait for an answer, and also while it closes the receiver."""
        if not self._has_reader:
            await self.writer.flush()
            await self._read_frame(wait=wait or False, batch=batch)
            return
        self._heard.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait or None):
                await self._heard.wait()

"""A receiver's connection, whose socket only one task reads and writes.

Each of the SDK's calls polls the socket for its answer, one frame in each pass of the event loop. Behind a
stream of deliveries that takes longer than a lock lasts. Here a call waits while that one task reads for it.
"""

import asyncio
import contextlib
from typing import Any, cast

from azure.servicebus.aio import ServiceBusReceiver

from bridge.drain.bus.sdk_internals.unsent_frames import UnsentFrames


class OwnConnection:
    """Takes over an open receiver's connection. One task must call `exchange` again and again."""

    def __init__(self, receiver: ServiceBusReceiver) -> None:
        self._connection = connection = cast(Any, receiver._handler)._connection
        self._transport = transport = connection._transport
        self._unsent = UnsentFrames(transport.write, self._on_frame_added)
        self._read_frame, self._close = connection.listen, transport.close
        self._reader: asyncio.Task[Any] | None = None
        self._heard = asyncio.Event()
        self._reading: asyncio.Timeout | None = None
        self._interrupted = False
        connection.listen = self._wait_for_frames
        transport.write, transport.close = self._unsent.add, self._flush_and_close

    async def exchange(self, seconds: float) -> None:
        """Sends the queued frames in one write, and reads until the time is up or `interrupt` is called."""
        self._interrupted, self._reader = False, asyncio.current_task()
        await self._unsent.flush()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0 if self._interrupted else seconds) as self._reading:
                    while True:
                        await self._read_frame(wait=True)
                        self._heard.set()
                        if self._unsent:
                            self.interrupt()
        finally:
            self._reading = None
            self._heard.set()  # so that calls notice their own timeouts

    def interrupt(self) -> None:
        """Takes effect once the frames that have already arrived are read."""
        self._interrupted = True
        if self._reading and not self._reading.expired():
            self._reading.reschedule(0)
            self._reading = None

    def hand_back(self) -> None:
        """Lets the SDK close the connection. What is still queued goes out before its first frame."""
        self._connection.listen, self._transport.write = self._read_frame, self._unsent.flush

    def _on_frame_added(self) -> None:
        if asyncio.current_task() is not self._reader:  # it would cancel its own handling of a frame
            self.interrupt()

    async def _flush_and_close(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):  # the second is from uvloop, on a closed socket
            await self._unsent.flush()
        await self._close()

    async def _wait_for_frames(self, **_: object) -> None:
        self._heard.clear()
        await self._heard.wait()

"""Queues a connection's frames, and sends all that are queued in one write.

The SDK would write each frame by itself, under a lock that the reader keeps while it waits for a frame.
"""

import asyncio
import contextlib
import time
from typing import Any

from azure.servicebus._pyamqp._encode import encode_frame
from azure.servicebus._pyamqp.constants import Role
from azure.servicebus._pyamqp.outcomes import Accepted
from azure.servicebus._pyamqp.performatives import DispositionFrame

# Nearly every frame completes a message, and they differ only in the delivery's id. So one is encoded once.
_ANY_ID = 0xDE11BE12
_COMPLETION = DispositionFrame(Role.Receiver, _ANY_ID, None, False, Accepted(), None)
_HEADER, _ENCODED = encode_frame(_COMPLETION)
_BEFORE_ID, _AFTER_ID = bytes(_ENCODED or b"").split(_ANY_ID.to_bytes(4))


class FrameWriter:
    """Takes over the writing of an open connection. Queueing never yields, and `run` must run beside it."""

    def __init__(self, connection: Any) -> None:
        self._connection, self._transport = connection, connection._transport
        self._frames: list[bytes] = []
        self._has_frames = asyncio.Event()
        self._close, self._encode_and_add = self._transport.close, self._transport.send_frame
        self._transport.send_frame = self._add_frame
        self._transport.write, self._transport.close = self._add, self._flush_and_close

    async def run(self) -> None:
        while True:
            await self._has_frames.wait()
            await self.flush()

    async def add_heartbeat_if_due(self) -> None:
        await self._connection._get_remote_timeout(time.time())

    async def _add_frame(self, channel: int, frame: Any, **options: Any) -> None:
        if isinstance(getattr(frame, "state", None), Accepted) and frame[2:] == _COMPLETION[2:]:
            await self._add(_HEADER + channel.to_bytes(2) + _BEFORE_ID + frame.first.to_bytes(4) + _AFTER_ID)
        else:
            await self._encode_and_add(channel, frame, **options)

    async def _add(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._has_frames.set()

    async def flush(self) -> None:
        self._has_frames.clear()
        frames, self._frames = self._frames, []
        if frames:
            await self._transport._write(b"".join(frames))

    async def _flush_and_close(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):  # the second is from uvloop, on a closed socket
            await self.flush()
        self._transport.socket_lock = asyncio.Lock()  # the reader may have the old one
        await self._close()

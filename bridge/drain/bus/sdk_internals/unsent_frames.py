"""Frames that wait for the one task that may write to a connection's socket."""

from collections.abc import Awaitable, Callable


class UnsentFrames:
    """`add` and `flush` can each stand in for the `write` of the SDK's transport."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]], on_added: Callable[[], None]) -> None:
        self._write, self._on_added = write, on_added
        self._frames: list[bytes] = []

    def __bool__(self) -> bool:
        return bool(self._frames)

    async def add(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._on_added()

    async def flush(self, last_frame: bytes = b"") -> None:
        frames, self._frames = self._frames, []
        if data := b"".join([*frames, last_frame]):
            await self._write(data)

"""Values that are read in the background when a tab asks for them, and are shared by all tabs."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import structlog

from bridge.drain.bus.client import cancel_all
from bridge.drain.bus.operations import BACKGROUND_PEEKS_PER_SECOND, Allowance, background
from bridge.drain.bus.rereading import SECONDS_PER_LETTER
from bridge.errors import BridgeError

T = TypeVar("T")
View = dict[str, Any]

log = structlog.get_logger()


@dataclass(frozen=True)
class Pace:
    """How often things are read, in seconds. A tab refreshes every 2."""

    ledger: float = 1.5  # between two reads of a route's ledger
    bus: float = 10  # between two counts of a route's messages, and two looks for new dead letters
    per_dead_letter: float = SECONDS_PER_LETTER
    peeks: float = BACKGROUND_PEEKS_PER_SECOND  # messages in a second, for all routes together
    retry: float = 3  # after a failed read
    watched: float = 5  # after a tab's call, for how long it counts as open
    patience: float = 0.4  # for how long after a read has begun a call waits for it
    finish: float = 15  # for the messages under way at shutdown, which leaves time to hand back the rest
    clock: Callable[[], float] = time.monotonic


USUAL_PACE = Pace()


class Readers:
    """The tasks that read, so that they can all be ended."""

    def __init__(self, pace: Pace) -> None:
        self.pace, self._peeks = pace, Allowance(pace.peeks)
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        (context := contextvars.copy_context()).run(background.set, self._peeks)
        task = asyncio.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def aclose(self) -> None:
        await cancel_all(self._tasks)


class Reading(Generic[T]):
    """One read runs at a time. Only `refresh` starts one, and it is ended once no tab calls that any more.

    `lasts` gives the seconds from the end of a read until the next is due. A failure keeps the old value.
    """

    def __init__(
        self, readers: Readers, read: Callable[[], Awaitable[T]], lasts: Callable[[], float]
    ) -> None:
        self.value: T | None = None
        self.error: str | None = None
        self._readers, self._pace, self._read, self._lasts = readers, readers.pace, read, lasts
        self._task: asyncio.Task[None] | None = None
        self._asked_at = self._began_at = self._ended_at = 0.0
        self._read_at: float | None = None
        self.is_expired = True

    @property
    def under_way(self) -> bool:
        return self._task is not None

    @property
    def is_watched(self) -> bool:
        return self._pace.clock() < self._asked_at + self._pace.watched

    def expire(self) -> None:
        """Makes a read due. One that is under way is repeated, as it may have missed the change."""
        self.is_expired = True

    async def refresh(self) -> None:
        """Starts a read if one is due. It waits only briefly, so that a part that hangs holds up no other."""
        now = self._asked_at = self._pace.clock()
        due = self.is_expired or now >= self._ended_at + (self._pace.retry if self.error else self._lasts())
        if due and not self._task:
            self._began_at, self._task = now, self._readers.start(self._run())
        if self._task and (left := self._began_at + self._pace.patience - now) > 0:
            await asyncio.wait([self._task], timeout=left)

    def freshness(self) -> View:
        """`age` is None before the first value, and `reading_for` while no read is under way."""
        now = self._pace.clock()
        return {
            "age": None if self._read_at is None else now - self._read_at,
            "reading_for": now - self._began_at if self._task else None,
            "error": self.error,
        }

    async def _run(self) -> None:
        reading = asyncio.create_task(self._read_until_current())
        try:
            while self.is_watched and not reading.done():
                await asyncio.wait([reading], timeout=self._pace.watched / 5)
        finally:
            if not reading.done():
                await cancel_all([reading])
                self.is_expired = True
            self._task, self._ended_at = None, self._pace.clock()

    async def _read_until_current(self) -> None:
        try:
            while True:
                self.is_expired = False
                value = await self._read()
                if not self.is_expired:
                    break
            self.value, self.error, self._read_at = value, None, self._pace.clock()
        except Exception as error:
            self.error = explain_failure(error)


def view_of(record: Any) -> View:
    """A dataclass's fields. A sequence number is text, as it can have more digits than JavaScript keeps."""
    view = {field.name: getattr(record, field.name) for field in fields(record)}
    return view | {"sequence_number": str(number)} if (number := view.get("sequence_number")) else view


def explain_failure(error: Exception) -> str:
    """Words an error for the page. A bug is logged with its traceback."""
    if isinstance(error, BridgeError):
        return str(error)
    log.error("page_failed", exc_info=error)
    return "internal error; see the log of `sbridge web`"

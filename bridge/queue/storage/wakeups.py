"""Wakes the long polls when a job turns ready, and the timer when one is scheduled."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice

from bridge.jobs.work import WorkRequest
from bridge.queue.storage.records import Lane, Wanted


class Alarm:
    """Ends the timer's sleep early, if a job is scheduled to fall due before that would end."""

    def __init__(self) -> None:
        self._rung, self._wakes_at = asyncio.Event(), math.inf

    def ring_within(self, seconds: float) -> None:
        if time.monotonic() + seconds < self._wakes_at:
            self._rung.set()

    async def sleep(self, seconds: float, at_least: float) -> None:
        self._wakes_at = time.monotonic() + seconds
        await asyncio.sleep(at_least)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._rung.wait(), seconds - at_least)
        self._rung.clear()
        self._wakes_at = math.inf


@dataclass(eq=False, slots=True)
class Poll:
    line: dict["Poll", None]  # oldest first
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    got_jobs: bool = False
    _sleeping: bool = False

    @property
    def is_asleep(self) -> bool:
        return self._sleeping and not self.woken.is_set()

    @property
    def is_first(self) -> bool:
        return next(iter(self.line)) is self

    async def sleep(self, seconds: float) -> bool:
        """Returns True if it was woken."""
        self._sleeping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.woken.wait()
        self._sleeping, was_woken = False, self.woken.is_set()
        self.woken.clear()
        return was_woken


class Wakeups:
    """Polls that want the same jobs wait in one line.

    Only the first poll of a line is woken. One that gets jobs wakes two more, until one finds nothing.
    The first poll also checks by itself now and then, so a lost wake-up only delays a job briefly.
    """

    def __init__(self) -> None:
        self.service_id = uuid.uuid4().hex
        self.unannounced = asyncio.Event()  # the other services have yet to hear of a job
        self._lines: dict[Wanted, dict[Poll, None]] = {}

    @property
    def has_polls(self) -> bool:
        return bool(self._lines)

    @contextmanager
    def watch(self, request: WorkRequest) -> Iterator[Poll]:
        wanted = Wanted.of(request.queues, request.kinds, request.suspects)
        poll = Poll(self._lines.setdefault(wanted, {}))
        poll.line[poll] = None
        try:
            yield poll
        finally:
            was_first = poll.is_first
            del poll.line[poll]
            if was_first and poll.line:  # the next takes over the checking, and any wake-up that was not used
                next(iter(poll.line)).woken.set()
            for asleep in list(islice((each for each in poll.line if each.is_asleep), 2 * poll.got_jobs)):
                asleep.woken.set()
            if not poll.line:
                del self._lines[wanted]

    def wake(self, lanes: set[Lane]) -> None:
        self.unannounced.set()
        for wanted, line in self._lines.items():
            if any(wanted.covers(*lane) for lane in lanes):
                next(iter(line)).woken.set()

    def wake_for_any_lane(self) -> None:
        for line in self._lines.values():
            next(iter(line)).woken.set()

    def wake_all(self) -> None:
        for line in self._lines.values():
            for poll in line:
                poll.woken.set()

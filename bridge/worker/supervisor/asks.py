"""Gathers what running jobs ask of the queue into few calls, and gives each process its answers."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from bridge.jobs.running.attempt import MAX_ENTRY_BYTES
from bridge.jobs.wire import MAX_JOBS
from bridge.worker.supervisor.work_api import WorkApi

Answers = list[tuple[int, bytes]]  # each with the number of its ask


class Ask(NamedTuple):
    number: int
    json: bytes
    on_answers: Callable[[Answers], None]


class Asks:
    def __init__(self) -> None:
        self._waiting, self._any_waiting = deque[Ask](), asyncio.Event()

    def add(self, ask: Ask) -> None:
        self._waiting.append(ask)
        self._any_waiting.set()

    async def keep_sending(self, api: WorkApi) -> None:
        while True:
            while not self._waiting:
                self._any_waiting.clear()
                await self._any_waiting.wait()
            asks = self._take()
            by_process: dict[Callable[[Answers], None], Answers] = defaultdict(list)
            for ask, answer in zip(asks, await api.ask([ask.json for ask in asks]), strict=True):
                by_process[ask.on_answers].append((ask.number, answer))
            for on_answers, answers in by_process.items():
                on_answers(answers)

    def _take(self) -> list[Ask]:
        """The oldest that fit one request."""
        asks = [self._waiting.popleft()]
        size = len(asks[0].json)
        while self._waiting and len(asks) < MAX_JOBS:
            if (size := size + len(self._waiting[0].json) + 1) > MAX_ENTRY_BYTES:
                break
            asks.append(self._waiting.popleft())
        return asks

"""Lets a task wait for a condition that other tasks change."""

import asyncio
import contextlib
from collections.abc import Callable


class Notifier:
    """Whoever changes something that a condition may read calls `fire`."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[], object]] = []  # in order, so that a run in virtual time repeats

    def fire(self) -> None:
        for listener in self.listeners:
            listener()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Waits until the condition holds. Returns False if `seconds` pass first."""
        fired = asyncio.Event()
        self.listeners.append(fired.set)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not condition():
                        await fired.wait()
                        fired.clear()
        finally:
            self.listeners.remove(fired.set)
        return bool(condition())

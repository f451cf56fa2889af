"""Lets a task wait for a condition that other tasks change."""

import asyncio
import contextlib
from collections.abc import Callable


class Notifier:
    """Whoever changes something that a condition may read calls `fire`."""

    def __init__(self) -> None:
        self.listeners: set[Callable[[], object]] = set()

    def fire(self) -> None:
        for listener in self.listeners:
            listener()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Waits until the condition holds. Returns False if `seconds` pass first."""
        fired = asyncio.Event()
        self.listeners.add(fired.set)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not condition():
                        await fired.wait()
                        fired.clear()
        finally:
            self.listeners.remove(fired.set)
        return bool(condition())

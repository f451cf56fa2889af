"""Waits out a throttled namespace. A throttled call has had no effect, and its connection still works."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from azure.servicebus.exceptions import ServiceBusError, ServiceBusServerBusyError

T = TypeVar("T")

_WAIT_SECONDS = 2  # what Azure's error asks for
_PATIENCE_SECONDS = 60


class StillThrottled(ServiceBusError):
    """The namespace has refused calls for too long to keep waiting."""


class Throttling:
    """Follows a run of throttled calls. One that goes on too long is a failure, so that operators see it."""

    def __init__(self) -> None:
        self._since: float | None = None

    def wait_after(self, refusal: ServiceBusServerBusyError) -> float:
        """Returns the seconds to wait before repeating the call, or raises StillThrottled."""
        now = time.monotonic()
        self._since = self._since or now
        if now - self._since > _PATIENCE_SECONDS:
            self.end()
            raise StillThrottled(str(refusal)) from refusal
        return _WAIT_SECONDS

    def end(self) -> None:
        self._since = None


async def repeat_if_throttled(
    call: Callable[[], Awaitable[T]], on_refusal: Callable[[], object] = lambda: None
) -> T:
    throttling = Throttling()
    while True:
        try:
            return await call()
        except ServiceBusServerBusyError as refusal:
            on_refusal()
            await asyncio.sleep(throttling.wait_after(refusal))

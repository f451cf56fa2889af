"""Lets `bridge.testing` take the queue's place for every client in the process, whenever it was built."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from bridge.jobs.client.connection import QueueConnection
from bridge.jobs.client.io_steps import Step, StepResult


class QueueOverride(Protocol):
    """While one is active, it takes every client's steps, and a new client reads no settings."""

    connection: QueueConnection

    def take(self, step: Step) -> StepResult: ...

    async def take_async(self, step: Step) -> StepResult: ...


active: QueueOverride | None = None


@contextmanager
def activated(override: QueueOverride) -> Iterator[None]:
    global active
    active = override
    try:
        yield
    finally:
        active = None

"""Waiting on another process or task, without guessing how long it takes."""

import asyncio
import time

# Seconds that only a failing test waits. A lock or a lease is longer, so no test passes because one lapsed.
PATIENCE = 50


def until(condition, what="the condition", seconds=PATIENCE):
    """The first true value of `condition()`. `what` is a text, or a function that makes one."""
    began = time.monotonic()
    while not (value := condition()):
        time.sleep(_pause(began, what, seconds))
    return value


async def eventually(condition, what="the condition", seconds=PATIENCE):
    """`until`, for code in an event loop."""
    began = time.monotonic()
    while not (value := condition()):  # noqa: ASYNC110 (the condition has no event)
        await asyncio.sleep(_pause(began, what, seconds))
    return value


def _pause(began, what, seconds):
    """It grows with the wait, so that looking leaves the CPU to the work that is waited for."""
    waited = time.monotonic() - began
    assert waited < seconds, f"gave up waiting for {what() if callable(what) else what}"
    return min(0.005 + waited / 20, 0.1)

"""Runs an operator's command on an event loop, with the drain's log silenced and SIGTERM handled."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from bridge.cli.output import print_note

T = TypeVar("T")


def run_quietly(work: Coroutine[Any, Any, T]) -> T:
    """Turns logging off unless a level is set, because a line for each message would bury the result."""
    import structlog

    from bridge.logs import LogSettings

    usual = structlog.get_config()["wrapper_class"]
    if not LogSettings.load().model_fields_set:
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    # SIGTERM acts as Ctrl-C, so that locked messages are released on the way out.
    on_sigterm = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        return asyncio.run(work)
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
        structlog.configure(wrapper_class=usual)


def run_until_stopped(work: Coroutine[Any, Any, T], stop: asyncio.Event) -> T:
    """The first Ctrl-C or SIGTERM sets `stop`. The second cancels `work`."""

    async def run() -> T:
        loop, cancel = asyncio.get_running_loop(), signal.getsignal(signal.SIGINT)

        def wind_down() -> None:
            print_note("Stopping once the messages under way are done. Ctrl-C again stops at once.")
            stop.set()

        def interrupted(*_: object) -> None:
            signal.signal(signal.SIGINT, cancel)
            loop.call_soon_threadsafe(wind_down)

        signal.signal(signal.SIGINT, interrupted)
        try:
            return await work
        finally:
            signal.signal(signal.SIGINT, cancel)

    return run_quietly(run())

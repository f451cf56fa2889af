"""Calls the `@on_startup` and `@on_shutdown` hooks: plain ones in this thread, async ones on the loop."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Coroutine
from typing import Any

from bridge.errors import BridgeError
from bridge.jobs.declaring.hooks import Hooks, ProcessHook, name_of
from bridge.worker.execution import integrations, job_logs
from bridge.worker.execution.around_hooks import caught
from bridge.worker.execution.outcomes import text_of


class ProcessHooks:
    """All of them run in `context`, so one can reset a variable that another set. Jobs get copies of it."""

    def __init__(self, hooks: Hooks, loop: asyncio.AbstractEventLoop) -> None:
        self._hooks, self._loop = hooks, loop
        self.context = contextvars.copy_context()

    def start_up(self) -> None:
        """Raises `BridgeError` at the first that fails."""
        for hook in self._hooks.startup:
            if (error := self._call(hook)) is not None:
                cause = ": ".join(dict.fromkeys([type(error).__name__, text_of(error)]))
                raise BridgeError(f"@on_startup {name_of(hook)} failed: {cause}") from error

    def shut_down(self) -> None:
        """The last one declared goes first. One that fails does not stop the others."""
        for hook in reversed(self._hooks.shutdown):
            self._call(hook)

    def _call(self, hook: ProcessHook) -> BaseException | None:
        job_logs.log(logging.INFO, "hook_started", hook=name_of(hook))
        failure: BaseException | None = None
        try:
            if inspect.iscoroutine(result := self.context.run(hook)):
                failure = asyncio.run_coroutine_threadsafe(self._in_context(result), self._loop).result()
        except BaseException as error:
            failure = error
        if failure is not None:
            job_logs.log_exception("hook_failed", {"hook": name_of(hook)}, failure)
        return failure

    async def _in_context(self, hook: Coroutine[Any, Any, object]) -> BaseException | None:
        """Only one thread can be in a context, so the caller is woken from outside the hook's task."""
        _, failure = await asyncio.create_task(caught(_with_own_connections(hook)), context=self.context)
        return failure


async def _with_own_connections(hook: Coroutine[Any, Any, object]) -> None:
    async with integrations.own_django_thread():
        await hook

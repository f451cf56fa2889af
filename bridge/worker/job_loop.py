"""The event loop that a child's async jobs share. It knows which job each task and thread belongs to."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import uvloop

from bridge.worker.messages import Pong
from bridge.worker.reports import Ticket

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Job:
    ticket: Ticket
    task: asyncio.Task[None] | None = None
    cancelled: bool = False
    thread_calls: set[Future[Any]] = field(default_factory=set)  # from `asyncio.to_thread`, until they end


_current: contextvars.ContextVar[_Job | None] = contextvars.ContextVar("job", default=None)


class _Threads(ThreadPoolExecutor):
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = super().submit(fn, *args, **kwargs)
        if job := _current.get():
            job.thread_calls.add(call)
            call.add_done_callback(job.thread_calls.discard)
        return call


class JobLoop:
    """It runs in a thread of its own. Only `finish` and `was_cancelled` are called from that thread."""

    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._loop.set_default_executor(_Threads())
        self._loop.set_task_factory(self._create_task)
        self._jobs: dict[Ticket, _Job] = {}
        self._owners: WeakKeyDictionary[asyncio.Task[Any], Ticket] = WeakKeyDictionary()  # of subtasks
        self._probing = False
        threading.Thread(target=self._run_forever, name="async-jobs", daemon=True).start()

    def start(self, coroutines: Mapping[Ticket, Coroutine[Any, Any, None]]) -> None:
        """Each coroutine must await `finish`."""
        self._loop.call_soon_threadsafe(self._start, coroutines)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def cancel(self, ticket: Ticket) -> None:
        # One more turn of the loop lets a task that was only just created begin, so that it can report.
        self._loop.call_soon_threadsafe(self._loop.call_soon, self._cancel, ticket)

    def was_cancelled(self, ticket: Ticket) -> bool:
        return self._jobs[ticket].cancelled

    async def finish(self, ticket: Ticket) -> None:
        """Cancelling does not stop a call in a thread, so a cancelled job has not ended before that has."""
        job = self._jobs.pop(ticket)
        if job.cancelled:
            await asyncio.gather(*map(asyncio.wrap_future, job.thread_calls.copy()), return_exceptions=True)

    def probe(self) -> Pong:
        """Says whether the loop has turned since the previous probe and, if not, whose task it is in."""
        if self._probing:
            task = asyncio.current_task(self._loop)
            jobs = {job.task: job.ticket for job in list(self._jobs.values())}
            return Pong(True, (jobs.get(task) or self._owners.get(task)) if task else None)
        self._probing = True
        self._loop.call_soon_threadsafe(setattr, self, "_probing", False)
        return Pong(False, None)

    def _start(self, coroutines: Mapping[Ticket, Coroutine[Any, Any, None]]) -> None:
        for ticket, coroutine in coroutines.items():
            job = self._jobs[ticket] = _Job(ticket)
            context = contextvars.Context()
            context.run(_current.set, job)
            job.task = asyncio.Task(coroutine, loop=self._loop, context=context)

    def _create_task(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
    ) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        if job := _current.get():
            self._owners[task] = job.ticket
        return task

    def _cancel(self, ticket: Ticket) -> None:
        if (job := self._jobs.get(ticket)) and job.task:
            job.cancelled = True
            job.task.cancel()

    def _run_forever(self) -> None:
        while True:
            # A job can stop the loop, as by calling sys.exit() in a task of its own.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

"""The event loop that a child's async jobs share. It knows which job each task and thread belongs to."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from types import FrameType
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import uvloop

from bridge.worker.child_protocol import Pong
from bridge.worker.reports import Ticket

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _AsyncJob:
    ticket: Ticket
    task: asyncio.Task[None] | None = None
    threads: ThreadPoolExecutor | None = None
    cancelled: bool = False
    ended: bool = False


_current: contextvars.ContextVar[_AsyncJob | None] = contextvars.ContextVar("job", default=None)


class _ThreadsPerJob(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`. With one pool for all, a job that fills it would stall the others."""

    def __init__(self, after_call: Callable[[], None]) -> None:
        super().__init__()
        self._after_call = after_call

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        def call() -> T:
            try:
                return fn(*args, **kwargs)
            finally:
                self._after_call()

        if (job := _current.get()) is None or job.ended:
            return super().submit(call)
        job.threads = job.threads or ThreadPoolExecutor()
        return job.threads.submit(call)


class JobLoop:
    """It runs in a thread of its own. Only `finish` is called from that thread."""

    def __init__(self, after_thread_call: Callable[[], None]) -> None:
        self.cancels = 0
        self.event_loop = uvloop.new_event_loop()
        self.event_loop.set_default_executor(_ThreadsPerJob(after_thread_call))
        self.event_loop.set_task_factory(self._create_task)
        self._jobs: dict[Ticket, _AsyncJob] = {}
        self._subtasks: WeakKeyDictionary[asyncio.Task[Any], Ticket] = WeakKeyDictionary()
        self._hooks: set[Future[None]] = set()
        self._probing = False
        thread = threading.Thread(target=self._run_forever, name="async-jobs", daemon=True)
        thread.start()
        self.thread_id = thread.ident or 0

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket in self._jobs

    def start(self, coroutines: Mapping[Ticket, Coroutine[Any, Any, None]]) -> None:
        """They run in copies of the caller's context, and each must await `finish`."""
        self.event_loop.call_soon_threadsafe(self._start, coroutines)

    def start_hook(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.run_coroutine_threadsafe(coroutine, self.event_loop)
        self._hooks.add(task)  # the loop itself holds a waiting task only weakly
        task.add_done_callback(self._hooks.discard)

    def waiting_frames(self, ticket: Ticket) -> list[FrameType]:
        """The coroutines that a job is waiting in, outermost first. Empty while it holds the loop."""
        job, frames = self._jobs.get(ticket), []
        awaited = job.task.get_coro() if job and job.task and self._current_ticket() != ticket else None
        while frame := getattr(awaited, "cr_frame", None):
            frames.append(frame)
            awaited = getattr(awaited, "cr_await", None)
        return frames

    def cancel(self, ticket: Ticket) -> None:
        # One more turn of the loop lets a task that was only just created begin, so that it can report.
        self.event_loop.call_soon_threadsafe(self.event_loop.call_soon, self._cancel, ticket)

    async def finish(self, ticket: Ticket) -> None:
        """Cancelling does not stop a call in a thread, so a cancelled job has not ended before that has."""
        job = self._jobs.pop(ticket)
        job.ended = True
        if job.threads:
            job.threads.shutdown(wait=False)
            if job.cancelled:
                with ThreadPoolExecutor(1) as waiter:
                    await asyncio.wrap_future(waiter.submit(job.threads.shutdown))

    def probe(self) -> Pong:
        """Says whose task the loop is in, and whether it has turned since the previous probe."""
        blocked, self._probing = self._probing, True
        if not blocked:
            self.event_loop.call_soon_threadsafe(setattr, self, "_probing", False)
        return Pong(blocked, self._current_ticket())

    def _current_ticket(self) -> Ticket | None:
        if (task := asyncio.current_task(self.event_loop)) is None:
            return None
        owners = {job.task: job.ticket for job in list(self._jobs.values())}
        return owners.get(task) or self._subtasks.get(task)

    def _start(self, coroutines: Mapping[Ticket, Coroutine[Any, Any, None]]) -> None:
        for ticket, coroutine in coroutines.items():
            job = self._jobs[ticket] = _AsyncJob(ticket)
            context = contextvars.copy_context()
            context.run(_current.set, job)
            job.task = asyncio.Task(coroutine, loop=self.event_loop, context=context)

    def _create_task(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
    ) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        if job := _current.get():
            self._subtasks[task] = job.ticket
        return task

    def _cancel(self, ticket: Ticket) -> None:
        if (job := self._jobs.get(ticket)) and job.task:
            job.cancelled = True
            self.cancels += 1
            job.task.cancel()

    def _run_forever(self) -> None:
        while True:
            # A job can stop the loop, as by calling sys.exit() in a task of its own.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.event_loop.run_forever()

"""`InProcessQueue`: what a test opens, and how it runs jobs while the clock moves."""

import asyncio
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from bridge.errors import BridgeError
from bridge.jobs.client.clients import AsyncClient, Client
from bridge.jobs.declaring.hooks import Hooks, declared_hooks, name_of
from bridge.jobs.messages import PublishedMessage
from bridge.jobs.wire import Submitted
from bridge.queue.domain.validation import Definitions
from bridge.testing.client_override import clients_calling
from bridge.testing.job_discovery import JobSource, definitions_in
from bridge.testing.messages import InProcessBridge
from bridge.testing.outboxes import Outboxes
from bridge.testing.service import InProcessService
from bridge.testing.threads import loop_in_thread, off_the_loop, running_loop
from bridge.testing.worker import AttemptRecord, InProcessWorker
from bridge.worker.execution.around_hooks import variables_of

_ROUNDING = 1e-5  # seconds; three advances of 0.1 must reach a delay of 0.3
_only_one = threading.Lock()
# Runs take turns. Each sets a new lock for the runs that its own jobs start, as by `client.wait`.
_TESTS_TURN = threading.Lock()
_turn = ContextVar("turn", default=_TESTS_TURN)


class RunLimitReached(BridgeError):
    """The jobs kept a run going past the queue's `limit`."""


class InProcessQueue:
    """The real queue and a worker in a test's own process, with a clock that only the test moves.

    with InProcessQueue(tasks) as queue:
        submitted = queue.client.submit(tasks.export.call(shop="berlin"))
        queue.run_until_idle()

    `jobs` is a module, a `@job` function, or a list of them. While the queue is open, every `Client` and
    `AsyncClient` in the process calls it, and each run first takes what was submitted to an outbox. With
    `async with`, async jobs run on the test's event loop.
    """

    client: Client
    async_client: AsyncClient

    def __init__(
        self,
        jobs: JobSource | Iterable[JobSource],
        *,
        routes: str | Path | None = None,
        start: datetime | None = None,
        hooks: Iterable[Callable[..., Any]] | None = None,
        any_kind: bool = False,
        limit: int = 1000,
        timeouts: bool = True,
    ) -> None:
        if start and start.utcoffset() is None:
            raise BridgeError("start needs a time zone, as in datetime(2030, 1, 1, tzinfo=UTC)")
        self._definitions, self._hooks, self._limit = definitions_in(jobs), _chosen(hooks), limit
        self._timeouts = timeouts
        now = start.timestamp() if start else math.ceil(time.time())
        self._service = InProcessService(Definitions(self._definitions, any_kind), now)
        self._bridge, self._outboxes = InProcessBridge(routes, self._service), Outboxes()
        self._stack = ExitStack()
        self._variables = ExitStack()  # the startup hooks'; closed in the test's own context, unlike the rest
        self._worker: InProcessWorker | None = None
        self.attempts: list[AttemptRecord] = []  # all that have run, in the order in which they ended
        self.published: list[PublishedMessage] = []  # by those attempts, in order

    def __enter__(self) -> Self:
        self._variables.enter_context(variables_of(self._open(None).hooks.context))
        return self

    def __exit__(self, *_: object) -> None:
        self._variables.close()
        self._close()

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        worker = await off_the_loop(lambda: self._open(loop))
        self._variables.enter_context(variables_of(worker.hooks.context))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._variables.close()
        await off_the_loop(self._close)

    @property
    def now(self) -> datetime:
        """The time on the queue's clock."""
        return datetime.fromtimestamp(self._service.now, UTC)

    def deliver(
        self,
        body: Any,
        *,
        subject: str = "",
        properties: Mapping[str, Any] | None = None,
        message_id: str = "",
        correlation_id: str = "",
        session_id: str = "",
        content_type: str = "application/json",
        route: str | None = None,
    ) -> list[Submitted]:
        """Submits the jobs and signals that the routes file makes of this message. Raises `DeadLettered`.

        Text and bytes are the body as they stand, and anything else is written as JSON.
        """
        ids = {"message_id": message_id, "correlation_id": correlation_id, "session_id": session_id}
        return self._bridge.deliver(
            body, route, properties or {}, subject=subject, content_type=content_type, **ids
        )

    def run_until_idle(self, *, raise_errors: bool = True) -> list[AttemptRecord]:
        """Runs the jobs that are due, and those that they submit. The clock does not move.

        With `raise_errors`, the first attempt that fails ends the run, and its exception is raised.
        """
        return self._run(0, raise_errors)

    def advance(self, seconds: float | timedelta, *, raise_errors: bool = True) -> list[AttemptRecord]:
        """Moves the clock forward, and runs each job at the time at which it is due."""
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not 0 <= seconds < math.inf:
            raise BridgeError(f"advance takes a finite time of 0 seconds or more, not {seconds:g}")
        return self._run(seconds, raise_errors)

    def run_until_done(self, *, raise_errors: bool = True) -> list[AttemptRecord]:
        """Advances until no job waits for a time or a timeout. A recurring job's next run does not count."""
        return self._run(math.inf, raise_errors)

    async def run_until_idle_async(self, *, raise_errors: bool = True) -> list[AttemptRecord]:
        return await off_the_loop(lambda: self.run_until_idle(raise_errors=raise_errors))

    async def advance_async(
        self, seconds: float | timedelta, *, raise_errors: bool = True
    ) -> list[AttemptRecord]:
        return await off_the_loop(lambda: self.advance(seconds, raise_errors=raise_errors))

    async def run_until_done_async(self, *, raise_errors: bool = True) -> list[AttemptRecord]:
        return await off_the_loop(lambda: self.run_until_done(raise_errors=raise_errors))

    def _open(self, loop: asyncio.AbstractEventLoop | None) -> InProcessWorker:
        if not _only_one.acquire(blocking=False):
            raise BridgeError("another InProcessQueue is open; clients can call only one at a time")
        with ExitStack() as stack:
            stack.callback(_only_one.release)
            stack.enter_context(self._service.opened())
            stack.enter_context(self._outboxes.listeners)
            stack.enter_context(
                clients_calling(
                    self._service, lambda done, most: self._run(most, False, done), self._outboxes
                )
            )
            self.client = Client(transport=self._service)
            self.async_client = AsyncClient(transport=self._service)
            loop = loop or stack.enter_context(loop_in_thread("async-jobs"))
            worker = InProcessWorker(self._definitions, self._hooks, self._service, loop, self._timeouts)
            worker.hooks.start_up()
            stack.callback(worker.hooks.shut_down)
            self._worker, self._stack = worker, stack.pop_all()
        return worker

    def _close(self) -> None:
        self._worker = None
        self._stack.close()

    def _run(
        self, seconds: float, raise_errors: bool, is_done: Callable[[], bool] = lambda: False
    ) -> list[AttemptRecord]:
        if self._worker is None:
            raise BridgeError("this InProcessQueue is not open; use `with` or `async with`")
        if running_loop() is self._worker.loop:
            raise BridgeError(
                "this call would block the event loop that async jobs run on; "
                "await the method that ends in _async, or use AsyncClient"
            )
        with _turn.get():
            token, first = _turn.set(threading.Lock()), len(self.attempts)
            try:
                self._run_jobs(self._worker, self._service.now + seconds, raise_errors, is_done)
            finally:
                _turn.reset(token)
                self.published += self._bridge.take_published()
            return self.attempts[first:]

    def _run_jobs(
        self, worker: InProcessWorker, end: float, raise_errors: bool, is_done: Callable[[], bool]
    ) -> None:
        kinds, moves = Counter[str](), 0
        while not is_done():
            if max(kinds.total(), moves) > self._limit:
                raise RunLimitReached(_explain_limit(self._limit, kinds))
            self._outboxes.relay(self.client)
            if job := worker.claim():
                kinds[job.kind] += 1
                self.attempts.append(attempt := worker.run(job))
                if raise_errors and attempt.exception:
                    raise attempt.exception
            elif self._move_clock(end):
                moves += 1
            else:
                return

    def _move_clock(self, end: float) -> bool:
        """Moves it to the next time at which something is due. Returns False if the run is over."""
        due = self._service.next_due()
        if end == due.job == math.inf:
            return False
        if min(due) <= end + _ROUNDING:
            self._service.move_to(min(due))
        elif self._service.now < end:
            self._service.move_to(end)
            self._service.sweep()
        else:
            return False
        return True


def _chosen(hooks: Iterable[Callable[..., Any]] | None) -> Hooks:
    declared = declared_hooks.startup, declared_hooks.shutdown, declared_hooks.around
    known: list[Callable[..., Any]] = [hook for each in declared for hook in each]
    wanted = known if hooks is None else list(hooks)
    if unknown := [hook for hook in wanted if hook not in known]:
        raise BridgeError(f"{name_of(unknown[0])} has no @on_startup, @on_shutdown or @around_job")
    chosen: list[list[Any]] = [[hook for hook in each if hook in wanted] for each in declared]
    return Hooks(*chosen)


def _explain_limit(limit: int, kinds: Counter[str]) -> str:
    most = ", ".join(f"{count} of {kind}" for kind, count in kinds.most_common(3))
    return (
        f"the run was stopped after more than {limit} attempts or moves of the clock "
        f"(attempts: {most or 'none'}); if it should go on, give InProcessQueue a higher limit"
    )

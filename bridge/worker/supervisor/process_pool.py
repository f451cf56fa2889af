"""The child processes: which one runs each attempt, and when another is started or dismissed."""

import asyncio
import math
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import structlog

from bridge.errors import BridgeError
from bridge.processes.launcher import Launcher
from bridge.worker.child_protocol import Kind
from bridge.worker.reports import Report
from bridge.worker.supervisor.asks import Asks
from bridge.worker.supervisor.attempt import Attempt, Placement, StopCause
from bridge.worker.supervisor.changes import Changes
from bridge.worker.supervisor.child_process import Child
from bridge.worker.supervisor.unheard_reports import UnheardReports
from bridge.worker.supervisor.watchdog import is_losing_its_lease
from bridge.worker.timing import Timing

log = structlog.get_logger()

_IMPORTS_AT_ONCE = os.cpu_count() or 1
_FORKS_AT_ONCE = 16


@dataclass(frozen=True)
class PoolOptions:
    jobs: str  # the file or module
    processes: int
    concurrency: int  # in each process
    max_jobs: int | None = None  # these two are for one process, which is then replaced
    max_memory_mb: int | None = None


class Pool:
    """It keeps `processes` children ready, and adds more while attempts wait for one of their placement.

    The report of each attempt that ends is added to `unheard`.
    """

    def __init__(self, options: PoolOptions, timing: Timing) -> None:
        self.options, self._timing = options, timing
        self.unheard, self.changes = UnheardReports(), Changes()
        self.kinds: dict[str, Kind] = {}
        self.asks = Asks()
        self._children: dict[Child, asyncio.Task[None]] = {}  # oldest first
        self._waiting: dict[Placement, deque[Attempt]] = defaultdict(deque)
        self._next_start = 0.0  # it lies ahead only after a process has failed to start
        self._start_error: str | None = None  # until a process has started again
        self._fell_back = False
        self._start_limit = math.inf  # seconds; the first processes may take as long as they need
        self._launcher = Launcher("bridge.worker.child", options.jobs, str(options.concurrency))
        self._closing = False

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values())) + sum(len(child.attempts) for child in self._children)

    def __iter__(self) -> Iterator[Attempt]:
        for waiting in self._waiting.values():
            yield from waiting
        for child in self._children:
            yield from child.attempts.values()

    @property
    def takes_jobs(self) -> bool:
        return any(child.takes_jobs for child in self._children)

    async def start(self) -> None:
        """Waits until every process has loaded the jobs and run their hooks, and raises if one cannot."""
        self._adjust(began := time.monotonic())
        await self.changes.until(
            lambda: self._start_error or (self.kinds and all(child.takes_jobs for child in self._children))
        )
        if self._start_error:
            raise BridgeError(self._start_error)
        self._start_limit = self._timing.slow_start + 2 * (time.monotonic() - began)

    async def keep_checking(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(self._timing.tick)
            now = time.monotonic()
            # If this process was frozen, the ends of its jobs may still be waiting to be read.
            seconds = min(now - before, self._timing.stall_notice)
            for child in self._children:
                child.check(seconds, now)
            self._place()
            self._adjust(now)
            self.changes.notify()

    def add(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            self._waiting[attempt.placement].append(attempt)
        self._place()

    def stop(self, cause: StopCause, applies: Callable[[Attempt], bool] = lambda _: True) -> None:
        self.release_waiting(applies)
        for child in self._children:
            for attempt in filter(applies, child.attempts.values()):
                child.stop(attempt, cause, time.monotonic())

    def release_waiting(self, applies: Callable[[Attempt], bool] = lambda _: True) -> None:
        """Hands back attempts that no process has started."""
        for waiting in self._waiting.values():
            if released := list(filter(applies, waiting)):
                for attempt in released:
                    waiting.remove(attempt)
                self._report([attempt.report_unstarted() for attempt in released])

    async def close(self) -> None:
        """What is still running is killed and released."""
        self._closing = True
        self.stop("shutdown")
        for child in self._children:
            child.dismiss()
        if self._children:
            await asyncio.wait(self._children.values())
        await self._launcher.close()

    def kill(self) -> None:
        for child in self._children:
            child.kill("the worker is stopping")

    def _place(self) -> None:
        now = time.monotonic()
        self.release_waiting(lambda attempt: is_losing_its_lease(attempt, now, self._timing))
        given: dict[Child, list[Attempt]] = defaultdict(list)
        for waiting in sorted(filter(None, self._waiting.values()), key=lambda each: each[0].claimed_at):
            placement = waiting[0].placement
            ready = [each for each in self._children if each.takes_jobs]
            usable = [each for each in ready if _suits(each, placement)]
            while waiting and (
                child := self._choose(usable, placement) or self._fall_back(ready, waiting[0])
            ):
                attempt = waiting.popleft()
                child.attempts[attempt.ticket] = attempt
                given[child].append(attempt)
                child.jobs_given += 1
                if child.jobs_given == self.options.max_jobs:
                    child.retire("--max-jobs-per-process")
                    ready, usable = ([each for each in some if each is not child] for some in (ready, usable))
        for child, attempts in given.items():
            child.run(attempts)

    def _choose(self, usable: list[Child], placement: Placement) -> Child | None:
        """Attempts that can share a process are spread over `processes` of them."""
        if len(usable) == 1 and placement != "alone":  # the usual case, and this runs for every job
            return usable[0] if len(usable[0].attempts) < self.options.concurrency else None
        idle = next((child for child in usable if not child.attempts), None)
        if placement == "alone":
            return idle
        sharing = [child for child in usable if 0 < len(child.attempts) < self.options.concurrency]
        if not sharing or (idle and len(sharing) < self.options.processes):
            return idle
        return min(sharing, key=lambda child: len(child.attempts))

    def _fall_back(self, ready: list[Child], attempt: Attempt) -> Child | None:
        """While no process can be added, as when the module binds a port, sharing one beats waiting."""
        if attempt.job.suspect or not self._start_error:
            return None
        self._fell_back = True
        return self._choose([each for each in ready if not _holds_a_suspect(each)], "shared")

    def _missing(self) -> int:
        """Negative if there are more than `processes`."""
        return self.options.processes - sum(each.takes_jobs or each.is_starting for each in self._children)

    def _adjust(self, now: float) -> None:
        """Short jobs soon free a process, so only attempts that have waited for a tick get a new one."""
        late = [
            placement
            for placement, waiting in self._waiting.items()
            for attempt in waiting
            if now - attempt.claimed_at >= self._timing.tick
        ]
        at_once = _FORKS_AT_ONCE if self._launcher.forks else _IMPORTS_AT_ONCE
        sharing = Counter(placement for placement in late if placement != "alone").values()
        each = self.options.max_jobs or len(late)
        wanted = min(late.count("alone") + sum(math.ceil(count / each) for count in sharing), at_once)
        if now >= self._next_start and not self._closing:
            wanted, self._fell_back = max(wanted, self._fell_back), False
            starting = sum(child.is_starting for child in self._children)
            for _ in range(max(self._missing(), wanted - starting)):
                child = Child(self._timing, self.asks, self._child_ready, self._child_changed)
                self._children[child] = asyncio.create_task(self._keep(child))
        for child in reversed(self._children):
            if not child.attempts:
                self._end_if_useless(child, idle_for=now - child.idle_since)

    def _end_if_useless(self, child: Child, idle_for: float) -> None:
        if child.is_starting:
            if idle_for > self._start_limit:
                child.reject(f"the import or a startup hook had not returned after {idle_for:.0f} s")
        elif child.retired or (idle_for >= self._timing.surplus_idle and self._missing() < 0):
            child.dismiss()

    async def _keep(self, child: Child) -> None:
        try:
            await child.live(self._launcher)
        except OSError as error:
            child.start_error = f"cannot start a process: {error.strerror}"
        del self._children[child]
        if child.start_error:
            self._start_error = child.start_error
            self._next_start = time.monotonic() + self._timing.restart_after_bad_start
            self._place()
            self.release_waiting()
            if self.kinds:
                log.error("worker_cannot_start", cause=child.start_error)
        self.changes.notify()

    def _child_ready(self, child: Child) -> None:
        """The module can change on disk between the start of one process and the next."""
        self.kinds = self.kinds or child.kinds or {}
        if gone := self.kinds.keys() - (child.kinds or {}).keys():
            child.reject(f"the module no longer declares {min(gone)}; restart the worker")
        elif self._start_limit < math.inf:  # an error of the first processes stops the worker
            self._start_error = None
        self._child_changed([])

    def _child_changed(self, reports: list[Report]) -> None:
        if most := self.options.max_memory_mb:
            for child in self._children:
                if child.peak_mb > most:
                    child.retire("--max-memory-mb")
        self._place()
        self._report(reports)

    def _report(self, reports: list[Report]) -> None:
        self.unheard.waiting += reports
        self.changes.notify()


def _suits(child: Child, placement: Placement) -> bool:
    return not child.attempts or next(iter(child.attempts.values())).placement == placement


def _holds_a_suspect(child: Child) -> bool:
    return any(attempt.job.suspect for attempt in child.attempts.values())

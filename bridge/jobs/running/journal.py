"""Runs one attempt's steps and waits, or gives what an earlier attempt recorded for them."""

import asyncio
import contextlib
import inspect
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import msgspec
from pydantic import TypeAdapter, ValidationError

from bridge.jobs.arguments.results import ResultType, UnfitResult
from bridge.jobs.client.connection import QueueError
from bridge.jobs.running import attempt
from bridge.jobs.running.attempt import AttemptSource, Awaiting, Io, RecordedStep, WorkerAccess, inside_step
from bridge.jobs.running.child_jobs import ChildJobs
from bridge.jobs.running.exceptions import JobFailed, PermanentError, Waiting, seconds_of
from bridge.jobs.steps import MAX_SIGNAL_NAMES, MAX_STEPS, TOO_MANY_STEPS, Signal
from bridge.jobs.wire import Job, JobRequest, Name, Submitted

T = TypeVar("T")
Pending = Coroutine[Any, Any, T]
_Key = tuple[str, str, int]  # a type, a name and a number

_NAME: TypeAdapter[str] = TypeAdapter(Name)
_IDLE_TURNS = 10  # of the event loop, which carry another task from one step to its next
_LOOK_EVERY = 0.01  # seconds


class _Unfit(Exception):
    """The job asked for something that cannot be recorded."""


class Journal:
    def __init__(self, source: AttemptSource, worker: WorkerAccess, children: ChildJobs) -> None:
        self._source, self._worker, self._children = source, worker, children
        self._recorded: dict[_Key, RecordedStep] = {}
        self._numbers: dict[tuple[str, str], itertools.count[int]] = defaultdict(itertools.count)
        self._branches: dict[tuple[str, str], object] = {}
        self._abandoned: str | None = None
        self._under_way: set[object] = set()
        self._recalling = threading.Lock()
        self._next_page: Future[bytes] | None = None
        self._recall_after: int | None = 0 if source.attempt > 1 else None

    # These three are no coroutines, so that a call takes its number in the task that makes it.

    def step(self, io: Io, name: str, call: Callable[[], Any], returns: ResultType) -> Pending[Any]:
        with self._working_on(what := f"step {_shown(name)}"):
            return self._step(io, what, self._next_key("step", _checked(name)), call, returns)

    def wait_for(self, io: Io, names: Sequence[str], timeout: object) -> Pending[Signal | None]:
        with self._working_on(what := f"wait_for({', '.join(map(_shown, names[:3]))})"):
            if not 0 < len(names) <= MAX_SIGNAL_NAMES:
                raise _Unfit(f"it takes from 1 to {MAX_SIGNAL_NAMES} names")
            names = sorted(set(map(_checked, names)))
            return self._timed_wait(io, what, self._next_key("signal", ", ".join(names)), timeout, names)

    def sleep(self, io: Io, time: object) -> Pending[object]:
        with self._working_on("sleep"):
            return self._timed_wait(io, "sleep", self._next_key("sleep", "sleep"), time, [])

    async def _step(self, io: Io, what: str, key: _Key, call: Callable[[], Any], returns: ResultType) -> Any:
        with self._working_on(what):
            await self._recall(io)
            if not (step := self._recorded.get(key)):
                if len(self._recorded) >= MAX_STEPS:
                    raise _Unfit(TOO_MANY_STEPS)
                token = inside_step.set(key[1:])
                try:
                    value = await io.call(call)
                finally:
                    inside_step.reset(token)
                if inspect.iscoroutine(value):
                    value.close()
                    raise _Unfit("its function is async, so await step_async")
                returns.read(written := returns.write(value))  # what cannot be read must not be recorded
                step = await self._record(io, key, result=msgspec.Raw(written))
            return returns.read(bytes(step.result))

    async def _timed_wait(
        self, io: Io, what: str, key: _Key, time: object, signals: Sequence[str]
    ) -> Signal | None:
        try:
            with self._working_on(what):
                await self._recall(io)
                # It keeps its first time, and one that is computed may now have passed.
                if key in self._recorded:
                    time = 0
                seconds = (
                    None if time is None and signals else _seconds(time, "its timeout" if signals else "it")
                )
                step = await self._wait(io, key, signals=signals, seconds=seconds)
            await self._leave_unless_over(io, step)
        except asyncio.CancelledError:
            self._abandoned = what
            raise
        return Signal.model_validate_json(bytes(step.result)) if bytes(step.result) != b"null" else None

    async def result_of(self, io: Io, child: JobRequest | Submitted, named: str | None) -> Any:
        with self._working_on(f"result_of({getattr(child, 'kind', None) or getattr(child, 'job_id', '')})"):
            await self._recall(io)
            if isinstance(child, JobRequest):
                name, child_id = await io.call(lambda: self._children.start(child, named, self._child_under))
            elif isinstance(child, Submitted):
                name = child_id = child.job_id
            else:
                raise _Unfit(
                    f"it takes function.call(...) or what submit returned, not {type(child).__name__}"
                )
            step = await self._wait(io, ("child", name, 0), child_id=child_id)
            if step.status == "succeeded":
                return self._worker.result_type_of(str(step.child_kind)).read(bytes(step.result))
        await self._leave_unless_over(io, step)
        raise JobFailed(Job.model_validate_json(bytes(step.result)))

    @contextlib.contextmanager
    def _working_on(self, what: str) -> Iterator[None]:
        """No retry could mend these mistakes, so they fail the job at once."""
        if self._source.waits:  # a `finally` must not run before the wait is over
            raise Waiting
        if self._abandoned and not self._source.must_stop:
            why = "a later run could take another branch; give wait_for several names and a timeout instead"
            raise PermanentError(f"{what}: it follows a cancelled {self._abandoned}, so {why}")
        if outer := inside_step.get():
            raise PermanentError(
                f"{what}: it cannot be inside the step {outer[0]!r}, which may not run again"
            )
        self._under_way.add(mark := object())
        try:
            yield
        except (_Unfit, UnfitResult) as error:
            raise PermanentError(f"{what}: {error}") from None
        finally:
            self._under_way.discard(mark)

    def _next_key(self, type: str, name: str) -> _Key:
        """Tasks or threads that shared a name could meet it in another order in the next run."""
        branch = _task_or_thread()
        if self._branches.setdefault((type, name), branch) is not branch:
            raise _Unfit("two tasks or threads use this name; give each its own, or make them child jobs")
        return type, name, next(self._numbers[type, name])

    def _child_under(self, receipt: str) -> str | None:
        step = self._recorded.get(("child", receipt, 0))
        return step.child_id if step else None

    async def _wait(self, io: Io, key: _Key, **fields: object) -> RecordedStep:
        step = self._recorded.get(key)
        return step if step and step.status != "waiting" else await self._record(io, key, **fields)

    async def _leave_unless_over(self, io: Io, step: RecordedStep) -> None:
        """The job's other tasks first get as far as they can, or a step could be cut off or never begin."""
        if step.status != "waiting":
            return
        for _ in range(_IDLE_TURNS if io is Awaiting else 0):
            await asyncio.sleep(0)
            while self._under_way:  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_EVERY)
        self._source.waits = True
        raise Waiting

    async def _record(self, io: Io, key: _Key, **fields: object) -> RecordedStep:
        request = msgspec.json.encode({"type": key[0], "name": key[1], "number": key[2], **fields})
        try:
            answer = await io.answer(attempt.ask(self._source, self._worker, "step", request))
            [self._recorded[key]] = attempt.read_answer(self._source, answer).steps
        except QueueError as refusal:
            raise _Unfit(refusal) from None
        return self._recorded[key]

    async def _recall(self, io: Io) -> None:
        """Tasks and threads that need the recorded steps at the same time share each page."""
        while page := self._page_to_await():
            json = await io.answer(page)
            with self._recalling:
                if page is self._next_page:
                    answer = attempt.read_answer(self._source, json)
                    self._recorded |= {(each.type, each.name, each.number): each for each in answer.steps}
                    self._next_page = None
                    self._recall_after = answer.steps[-1].position if answer.more else None

    def _page_to_await(self) -> Future[bytes] | None:
        with self._recalling:
            if self._recall_after is not None and not self._next_page:
                self._next_page = attempt.ask(
                    self._source, self._worker, "recall", b"%d" % self._recall_after
                )
            return self._next_page


def _task_or_thread() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()


def _checked(name: str) -> str:
    try:
        return _NAME.validate_python(name, strict=not isinstance(name, str))
    except ValidationError:
        raise _Unfit("a name must be text of 1 to 256 characters, with no NUL") from None


def _seconds(time: object, taker: str) -> float:
    try:
        return seconds_of(time, taker)
    except (TypeError, ValueError) as error:
        raise _Unfit(error) from None


def _shown(name: object) -> str:
    return repr(name[:64]) if isinstance(name, str) else f"<{type(name).__name__}>"

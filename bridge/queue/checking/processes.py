"""The processes that check arguments. Each serves one request at a time, and more start when all are busy."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from bridge.jobs.declaring.definition import Keys
from bridge.jobs.wire import MAX_REQUEST_BYTES, ErrorCode
from bridge.processes.launcher import Launcher, Process
from bridge.queue.errors import ApiError
from bridge.queue.timings import Timings

log = structlog.get_logger()

Call = tuple[str, str]  # a kind, and its `args` as JSON
Answer = Keys | str | ApiError  # text is the job's own refusal

_MOST_FORKS, _MOST_IMPORTS, _MOST_IDLE = 128, 8, 8
_WAIT_BEFORE_ADDING = 0.05
_CHECKS_PER_REQUEST = 4.5  # times the limit of one, so that a request is answered before its caller gives up
_LEAST_SHARE = 1 / 5  # of its limit, for which a check must have had a core or slept before it is blamed


@dataclass
class _Link:
    process: Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class CheckProcesses:
    def __init__(self, source: str, timings: Timings) -> None:
        self._launcher, self._seconds = Launcher("bridge.queue.checking.child", source), timings.check
        self._idle: asyncio.LifoQueue[_Link] = asyncio.LifoQueue()
        self._lives: set[asyncio.Task[None]] = set()
        self._starting = self._waiting = 0

    async def start(self) -> bool:
        """Waits for the first process, and returns whether it could start."""
        life, ready = self._add(), asyncio.ensure_future(self._idle.get())
        try:
            await asyncio.wait([life, ready], return_when="FIRST_COMPLETED")
        finally:
            ready.cancel()
        if life.done():
            return False
        self._idle.put_nowait(ready.result())
        self._keep_a_spare()
        return True

    async def close(self) -> None:
        for life in self._lives:
            life.cancel()
        await asyncio.gather(*self._lives, return_exceptions=True)
        await self._launcher.close()

    async def check(self, calls: Sequence[Call], *, patient: bool) -> list[Answer]:
        answers: list[Answer] = []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if patient else _CHECKS_PER_REQUEST * self._seconds):
                while len(answers) < len(calls):
                    await self._ask(await self._take(), calls, answers)
        busy = ApiError(429, "args: not checked in time, because validators are running for long; try again")
        return answers + [busy] * (len(calls) - len(answers))

    async def _ask(self, link: _Link, calls: Sequence[Call], answers: list[Answer]) -> None:
        """Adds to `answers`, until a check does not come back."""
        calls, healthy = calls[len(answers) :], False
        link.writer.write("".join(f"{json.dumps(kind)}\t{args}\n" for kind, args in calls).encode())
        try:
            for kind, _ in calls:  # noqa: B007
                answers.append(json.loads(await self._next_line(link)))
            healthy = True
        except TimeoutError:
            log.warning("check_timed_out", kind=kind)
            detail = f"args: the validators and key functions of {kind} took more than {self._seconds:g} s"
            answers.append(ApiError(422, detail, ErrorCode.INVALID_ARGUMENTS))
        except (asyncio.IncompleteReadError, ConnectionError):  # the arguments need not be the cause
            log.error("check_died", kind=kind)
            answers.append(ApiError(500, f"args: the process that was checking them for {kind} died"))
        finally:
            if healthy and self._idle.qsize() < _MOST_IDLE:
                self._idle.put_nowait(link)
            else:
                link.process.kill()

    async def _next_line(self, link: _Link) -> bytes:
        """It waits in steps, so that neither a freeze nor other checks can use up all of this one's time."""
        step, own_times = self._seconds / 2, list[float]()
        while not own_times or own_times[-1] - own_times[0] < _LEAST_SHARE * self._seconds:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(step):
                    return await link.reader.readuntil()
            own_times.append(step * len(own_times) - link.process.seconds_without_a_core())
        raise TimeoutError

    async def _take(self) -> _Link:
        self._keep_a_spare()
        self._waiting += 1
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_WAIT_BEFORE_ADDING):
                        while (link := await self._idle.get()).reader.at_eof():
                            pass
                        return link
                most = _MOST_FORKS if self._launcher.forks else _MOST_IMPORTS
                if self._starting < self._waiting and len(self._lives) < most:
                    self._add()
        finally:
            self._waiting -= 1

    def _keep_a_spare(self) -> None:
        """An import takes too long to be waited for."""
        short = self._idle.qsize() + self._starting < 2
        if self._launcher.forks is False and short and len(self._lives) < _MOST_IMPORTS:
            self._add()

    def _add(self) -> asyncio.Task[None]:
        self._starting += 1
        self._lives.add(life := asyncio.create_task(self._live()))
        life.add_done_callback(self._lives.discard)
        return life

    async def _live(self) -> None:
        """Returns when the process has ended."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                process = await stack.enter_async_context(self._launcher.launch())
                ended = asyncio.create_task(process.wait())
                stack.push_async_callback(_kill, process, ended)
                reader, writer = await asyncio.open_unix_connection(
                    sock=process.socket, limit=MAX_REQUEST_BYTES
                )
                stack.callback(writer.close)
                cause: str | None = json.loads(await reader.readline() or '"its process died"')
            except OSError as error:
                cause = f"cannot start a process: {error.strerror}"
            finally:
                self._starting -= 1
            if cause:
                log.error("checks_cannot_start", cause=cause)
            else:
                self._idle.put_nowait(_Link(process, reader, writer))
                await asyncio.wait([ended])


async def _kill(process: Process, ended: asyncio.Task[int]) -> None:
    if not ended.done():
        process.kill()
        await ended

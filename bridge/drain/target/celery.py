"""A user's Celery app as the target.

The app is loaded in a process of its own, `bridge_tasks.task_sender`. So its signal handlers, logging and
settings never meet those of the bridge's own Celery app, and a send that hangs can be ended.
"""

import asyncio
import contextlib
import itertools
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Self

import msgspec

from bridge import exact_json
from bridge.drain.domain.celery_protocol import LOADED, Action, Answer, Call
from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Reply
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.rate_limit import PostRateLimit, Turn
from bridge.processes.launcher import Launcher

_ANSWER = msgspec.json.Decoder(Answer)
_LOAD_SECONDS = 90
_ENDED = "the process that sends tasks to Celery's broker has ended"


class CeleryApp:
    """The process starts at the first call, and again at the first call after it has ended."""

    def __init__(self, name: str) -> None:
        self._launcher = Launcher("bridge_tasks.task_sender", name)
        self._numbers = itertools.count(LOADED + 1)
        self._process: asyncio.Task[None] | None = None
        self._loaded: asyncio.Future[asyncio.StreamWriter | str]  # where to write, or why it cannot be loaded
        self._waiting: dict[int, asyncio.Future[Answer]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._process:
            self._process.cancel()
            await asyncio.wait([self._process])
        await self._launcher.close()

    async def load(self) -> asyncio.StreamWriter | str:
        if not self._process or self._process.done():
            self._loaded = asyncio.get_running_loop().create_future()
            self._process = asyncio.create_task(self._run())
        try:
            async with asyncio.timeout(_LOAD_SECONDS):
                return await asyncio.shield(self._loaded)
        except TimeoutError:
            self._process.cancel()
            return f"the Celery app did not load in {_LOAD_SECONDS} s"

    async def call(
        self, action: Action, job: bytes, seconds: float, task_id: str = "", headers: Mapping[str, str] = {}
    ) -> Answer:
        """Raises TimeoutError, after which no task that was under way can still be sent."""
        number = next(self._numbers)
        if isinstance(writer := await self.load(), str):
            return Answer(number, "unsent", writer)
        if writer.is_closing():
            return Answer(number, "unsent", _ENDED)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        writer.write(msgspec.json.encode(Call(number, action, job.decode(), task_id, dict(headers))) + b"\n")
        try:
            async with asyncio.timeout(seconds):
                return await self._waiting[number]
        except TimeoutError:
            assert self._process
            self._process.cancel()
            raise
        finally:
            del self._waiting[number]

    async def _run(self) -> None:
        cause = _ENDED
        try:
            async with self._launcher.launch() as process:
                reader, writer = await asyncio.open_unix_connection(sock=process.socket)
                try:
                    await self._read_answers(reader, writer)
                finally:
                    process.kill()
                    writer.transport.abort()
                    await process.wait()
        except OSError as error:
            cause = f"{cause}: {error.strerror}"
        finally:
            if not self._loaded.done():
                self._loaded.set_result(cause)
            for number in list(self._waiting):
                self._hand_over(Answer(number, "unconfirmed", cause))

    async def _read_answers(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async for line in reader:
            if (answer := _ANSWER.decode(line)).number != LOADED:
                self._hand_over(answer)
            elif answer.result == "ok":
                self._loaded.set_result(writer)
            else:
                return self._loaded.set_result(answer.cause)
        return None

    def _hand_over(self, answer: Answer) -> None:
        if (waiting := self._waiting.get(answer.number)) and not waiting.done():
            waiting.set_result(answer)


class CeleryTarget:
    def __init__(self, settings: BridgeSettings, app: CeleryApp) -> None:
        self.rate_limit = PostRateLimit(settings.rate_limit)
        self._settings, self._app = settings, app

    async def mistakes(self, *, with_args: bool = False) -> list[str]:
        """An app that cannot be loaded, or the rules' tasks that it lacks, which Celery would drop."""
        if isinstance(cause := await self._app.load(), str):
            return [self._settings.advice("BRIDGE_TARGET_CELERY_APP: ") + cause]
        found = []
        for place, kind, names in self._settings.named_jobs():
            checks_args = with_args and names is not None
            job = exact_json.dumps({"kind": kind, "args": dict.fromkeys(names or ())})
            if problem := await self.problem_with("check" if checks_args else "find", job):
                found.append(f"{place}: {problem}")
        return found

    async def problem_with(self, action: Action, job: bytes = b"", seconds: float = 30) -> str:
        """Why the action fails, or an empty string."""
        try:
            return (await self._app.call(action, job, seconds)).cause
        except TimeoutError:
            return f"no answer in {seconds:g} s"

    async def post(self, request: Request, turn: Turn | None = None) -> Reply:
        """A task that is sent again has the same id."""
        task_id, seconds = str(uuid.UUID(request.key)), self._settings.timeout_seconds
        headers = {"X-Correlation-Id": request.correlation, **request.trace_headers}
        if turn:
            turn.use()
        try:
            answer = await self._app.call("send", request.content, seconds, task_id, headers)
        except TimeoutError:
            return Reply(None, error=f"no answer from Celery's broker in {seconds:g} s", timed_out=True)
        if answer.result == "ok":
            return Reply(202, exact_json.dumps({"job_id": task_id}))
        if answer.result == "refused":
            return Reply(422, exact_json.dumps({"detail": answer.cause}))
        return Reply(None, error=answer.cause, sent=answer.result == "unconfirmed")

    async def ask(self, method: str, path: str, fields: Mapping[str, str], content: bytes = b"") -> Reply:
        return Reply(None, error="Celery is not asked how its tasks end", sent=False)


@contextlib.asynccontextmanager
async def open_celery_target(settings: BridgeSettings) -> AsyncIterator[CeleryTarget]:
    async with CeleryApp(str(settings.celery_app)) as app:
        yield CeleryTarget(settings, app)

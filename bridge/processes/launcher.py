"""Starts processes that each need the user's module. See `parent_link.py` for their side.

The first one imports the module. If a fork is then safe, it stays behind as the *fork server*, and every
process is a fork of it, which starts at once and shares the module's memory. Otherwise each imports it.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from asyncio.subprocess import DEVNULL
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import structlog

from bridge.processes.parent_link import FORKS

log = structlog.get_logger()


@dataclass
class Process:
    """It leads a process group, so that what it has started can be killed with it."""

    socket: socket.socket
    pid: int
    _news: asyncio.StreamReader  # from the fork server: a line with the fork's id, and one with its exit code
    _spawned: asyncio.subprocess.Process | None

    async def wait(self) -> int:
        """Returns the exit code. Call it at once, since `pid` changes when the first process forks."""
        if self._spawned:
            if not (forked := await self._news.readline()):
                return await self._spawned.wait()
            self.pid = int(forked)
        if code := await self._news.readline():
            return int(code)
        self.kill()  # the fork server has died, so nobody could say when this one does
        return -signal.SIGKILL

    def seconds_without_a_core(self) -> float:
        """How long it has been ready to run while others ran, where the system says so."""
        with contextlib.suppress(OSError):
            return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[1]) / 1e9
        return 0

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


class Launcher:
    """Each process runs `python -m module *arguments`."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._command = (sys.executable, "-P", "-m", module, *arguments)
        self.forks: bool | None = None  # until a process has imported the module
        self._server: tuple[socket.socket, asyncio.subprocess.Process] | None = None
        self._not_importing = asyncio.Event()
        self._not_importing.set()

    @contextlib.asynccontextmanager
    async def launch(self) -> AsyncIterator[Process]:
        """On Linux the process dies when the block is left, or when this one dies. Raises `OSError`."""
        while not self._not_importing.is_set():
            await self._not_importing.wait()
        with contextlib.ExitStack() as kept:
            with contextlib.ExitStack() as given:
                pairs = [socket.socketpair() for _ in ("link", "lifeline", "news")]
                link, _, news_socket = (kept.enter_context(ours) for ours, _ in pairs)
                descriptors = [given.enter_context(theirs).fileno() for _, theirs in pairs]
                spawned = None if self._ask_for_fork(descriptors) else await self._spawn(descriptors)
            news, closer = await asyncio.open_unix_connection(sock=news_socket)
            kept.callback(closer.close)
            if not (pid := spawned.pid if spawned else await news.readline()):
                raise ChildProcessError(0, "the fork failed")
            yield Process(link, int(pid), news, spawned)

    async def close(self) -> None:
        """Call it when every process has ended."""
        if self._server:
            process = self._server[1]
            self._drop_server()
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    def _ask_for_fork(self, descriptors: list[int]) -> bool:
        if self._server:
            try:
                socket.send_fds(self._server[0], [b"."], descriptors)
            except ConnectionError:
                self._drop_server()
        return self._server is not None

    async def _spawn(self, descriptors: list[int]) -> asyncio.subprocess.Process:
        if self.forks is False:
            return await self._execute(descriptors)
        ours, theirs = socket.socketpair()
        self._not_importing.clear()
        with theirs, contextlib.ExitStack() as on_error:
            on_error.enter_context(ours)
            on_error.callback(self._not_importing.set)
            process = await self._execute([*descriptors, theirs.fileno()])
            on_error.pop_all()
        self._server = ours, process
        asyncio.get_running_loop().add_reader(ours, self._hear_server, ours)
        return process

    async def _execute(self, descriptors: list[int]) -> asyncio.subprocess.Process:
        command = *self._command, ",".join(map(str, descriptors))
        return await asyncio.create_subprocess_exec(
            *command, stdin=DEVNULL, pass_fds=descriptors, start_new_session=True
        )

    def _hear_server(self, server: socket.socket) -> None:
        """It says once whether it forks. After that, only its end can be heard."""
        answer = b""
        with contextlib.suppress(ConnectionError):
            answer = server.recv(1)
        if answer:
            self.forks = answer == FORKS
        if answer != FORKS and self.forks is not None and sys.platform == "linux":
            cause = (
                "its import left a thread, a file or a random generator" if answer else "the fork server died"
            )
            log.info("module_not_forked", cause=cause, effect="each process imports it")
        if answer != FORKS:
            self._drop_server()
        self._not_importing.set()

    def _drop_server(self) -> None:
        """A fork server takes all its forks with it when it dies, so none follows it."""
        if self._server:
            asyncio.get_running_loop().remove_reader(self._server[0])
            self._server[0].close()
            self._server, self.forks = None, None if self.forks is None else False

"""What the cases run on: real processes, durable databases, and repeats that take turns."""

import asyncio
import os
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import cached_property
from pathlib import Path

import psycopg

from tests.benchmarks.report import progress
from tests.support.postgres import Postgres
from tests.support.processes import BIN, Launcher, is_setting

DATABASES = {"postgresql": "PostgreSQL", "sqlite": "SQLite"}
BRIEF_REPEATS = 9  # for runs of a few seconds or less, which one stall of the machine can halve
_PATIENCE = 600


class CannotMeasure(Exception):
    """The work was not done exactly once, or could not start."""


def _median(figures):
    """Named tuples have one for each field."""
    if isinstance(figures[0], tuple):
        return type(figures[0])(*map(statistics.median, zip(*figures, strict=True)))
    return statistics.median(figures)


def require(condition, problem):
    if not condition:
        raise CannotMeasure(problem)


class Stage(ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.props, self._launcher, self._running = None, None, []
        for name in filter(is_setting, list(os.environ)):
            del os.environ[name]  # the peers and the SDK run in this process, and would read them

    @asynccontextmanager
    async def scene(self):
        """Processes, files and databases last as long as the innermost scene."""
        outer = self.props, self._launcher, self._running
        try:
            async with AsyncExitStack() as self.props:
                folder = self.props.enter_context(tempfile.TemporaryDirectory(prefix="sbridge-bench-"))
                self._launcher, self._running = Launcher(Path(folder)), list(self._running)
                self.props.callback(self._launcher.close)
                yield
        finally:
            self.props, self._launcher, self._running = outer

    def size(self, full):
        return max(10, round(full * self.options.scale))

    def databases(self, *kinds):
        return [self.options.database] if self.options.database else kinds or list(DATABASES)

    def new_database(self, kind):
        if kind == "sqlite":
            return f"sqlite:///{tempfile.mkdtemp(dir=self._launcher.folder)}/bench.db"
        url = self._postgres.new_database()
        self.props.callback(self._drop, url.rpartition("/")[2])
        return url

    def new_file(self, name, text):
        path = Path(tempfile.mkdtemp(dir=self._launcher.folder), name)
        path.write_text(text)
        return path

    def start(self, *arguments, **settings):
        return self.spawn(BIN / "sbridge", *arguments, **settings)

    def spawn(self, *command, **settings):
        self._running.append(self._launcher.spawn(*command, **settings))
        return self._running[-1]

    async def stop(self, process):
        self._running.remove(process)
        await asyncio.to_thread(process.terminate)

    async def until(self, condition, what, every=0.05):
        """The first true value of `condition`, plain or async. Fails at once if a process has died."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            value = condition()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            for process in self._running:
                if not process.running:
                    name = " ".join(Path(word).name for word in process.command[:2])
                    raise CannotMeasure(f"{name} exited\n{process.stderr[-2000:]}")
            require(time.monotonic() < deadline, f"gave up waiting for {what}")
            await asyncio.sleep(every)

    async def repeat(self, runs, repeats=3):
        """The runs take turns, so that a busy spell of the machine falls on all of them."""
        figures = {name: [] for name in runs}
        for _ in range(self.options.repeats or repeats):
            for name, run in runs.items():
                figures[name].append(figure := await run())
                progress(f"  {name}: {figure if isinstance(figure, tuple) else format(figure, ',.0f')}")
        return figures

    async def medians(self, runs, repeats=3):
        return {name: _median(each) for name, each in (await self.repeat(runs, repeats)).items()}

    @cached_property
    def _postgres(self):
        return self.enter_context(closing(Postgres(durable=True)))

    def _drop(self, name):
        with psycopg.connect(self._postgres.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

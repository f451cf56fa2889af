"""`--reload`: restarts child processes when the jobs or the routes change."""

import functools
import importlib.util
import logging
import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import watchfiles

from bridge.errors import BridgeError
from bridge.jobs.declaring.module_import import locate
from bridge.up.processes import ChildProcesses
from bridge.up.sources import find_sources

_CHECK_MILLISECONDS = 300


class Reloader:
    """After an error it goes on watching, and a queue that was up stays up.

    `prepare` is called before each start, and `tell` is given lines for the user.
    """

    def __init__(
        self,
        processes: ChildProcesses,
        jobs: str,
        tell: Callable[[str], None],
        routes_file: str | None = None,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        self._processes, self._jobs, self._tell, self._prepare = processes, jobs, tell, prepare
        self._routes = {Path(routes_file).expanduser().resolve()} if routes_file else set()
        self._sources: set[Path] = set()
        self._failed = False

    def run(self, on_first_start: Callable[[], None] = lambda: None) -> None:
        """Starts the processes, and returns once a signal has come."""
        logging.getLogger("watchfiles").setLevel(logging.WARNING)  # it would log every write to a database
        folders = {Path.cwd(), locate(self._jobs)[0].resolve(), *(file.parent for file in self._routes)}
        batches = watchfiles.watch(
            *filter(Path.is_dir, folders),
            watch_filter=None,  # so that writes to other files cannot keep it from yielding
            debounce=_CHECK_MILLISECONDS,
            rust_timeout=_CHECK_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        with suppress(KeyboardInterrupt), closing(batches):  # it raises that for any signal
            next(batches)  # it is watching from here on, so a save during a start is not missed
            self._attempt(self._restart)
            announced = False
            while True:
                if not (announced or self._failed):
                    on_first_start()
                    announced = True
                self._processes.await_a_visitor(seconds=0)
                if changed := {path for _, name in next(batches) if self._matters(path := Path(name))}:
                    self._attempt(functools.partial(self._reload, changed))
                elif not self._failed:
                    self._attempt(self._processes.raise_if_any_exited)

    def _matters(self, path: Path) -> bool:
        """Jobs that failed to load may need a file that they have never imported."""
        return path in self._sources or path in self._routes or (self._failed and path.suffix == ".py")

    def _reload(self, changed: set[Path]) -> None:
        self._tell(
            f"Reloading, since {os.path.relpath(min(changed))} changed. Running jobs may finish first."
        )
        for file in changed - self._routes:
            # Python takes a file of the same size, saved in the same second, for the one that it compiled.
            Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)
        self._restart(only_bridge=changed <= self._routes and not self._failed)
        self._tell("Reloaded.")

    def _restart(self, *, only_bridge: bool = False) -> None:
        try:
            self._prepare()  # first, since a message for a new route may be sent right after the save
        finally:
            self._processes.stop(*(["run"] if only_bridge else ["run", "work"]))
        if not only_bridge:
            self._sources = find_sources(self._jobs)
            self._processes.stop("queue")
        self._processes.start()
        self._failed = False

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except BridgeError as error:
            self._failed = True
            self._tell(f"error: {error}")
            self._tell("Waiting for the next save.")

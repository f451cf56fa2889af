"""The bridge inside a user's own Celery app.

Its replica runs in a process of its own, so it shares no logging, signals or forks with the app's tasks.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from typing import Any

from celery import Celery, bootsteps

from bridge.drain.settings import TickSettings
from bridge_tasks.drain_task import TASK_NAME, add_drain_task
from bridge_tasks.tick_channel import TickChannel, send_tick

log = logging.getLogger(__name__)

_EXIT_SECONDS = 25


def embed(app: Celery) -> None:
    add_drain_task(app, TickSettings.load().tick_seconds, send_tick)
    app.steps["worker"].add(ReplicaProcess)


class ReplicaProcess(bootsteps.StartStopStep):  # type: ignore[misc]
    """Starts and stops with the Celery worker. If the replica has exited, the next tick starts another."""

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        self._process: subprocess.Popen[bytes] | None = None
        self._closing = False
        self._ticks = TickChannel()  # before the pool starts its processes

    def start(self, worker: Any) -> None:
        queues = worker.app.amqp.queues
        if worker.app.amqp.router.route({}, TASK_NAME)["queue"].name in queues.consume_from:
            if not self._launch().readline():
                raise SystemExit(1)  # it has printed the cause, such as a wrong setting
            threading.Thread(target=self._pass_on_ticks, name="bridge-ticks", daemon=True).start()

    def close(self, worker: Any) -> None:
        """Celery calls this first, so the replica winds down while the app's tasks finish."""
        self._closing = True
        if self._process:
            self._process.send_signal(signal.SIGTERM)

    def stop(self, worker: Any) -> None:
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            self._process.kill()

    terminate = stop

    def _launch(self) -> Any:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "bridge_tasks.replica_main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the worker, which then stops it
        )
        assert self._process.stdin
        os.set_blocking(self._process.stdin.fileno(), False)  # a frozen replica must not hold up the worker
        return self._process.stdout

    def _pass_on_ticks(self) -> None:
        for seconds in self._ticks:
            if not self._closing:
                self._grant(seconds)

    def _grant(self, seconds: float) -> None:
        assert self._process
        if self._process.poll() is not None:
            log.error("the bridge's replica exited with code %s; starting another", self._process.returncode)
            self._launch()
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b"%f\n" % seconds)  # type: ignore[union-attr]

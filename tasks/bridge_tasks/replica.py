"""The one replica of a process, which lives as long as the process does."""

import gc
import os
import signal
import sys
import threading
from typing import Any, ClassVar, Self

import structlog

from bridge.drain.runtime.thread import ReplicaThread
from bridge.drain.settings import load_destinations, load_routes
from bridge.errors import BridgeError
from bridge.tracing.export import flush_spans, start_export

log = structlog.get_logger()

_EXIT_SECONDS = 24


class ProcessReplica:
    """If it fails, it sends the process SIGTERM. Leaving the `with` block then exits with the cause."""

    running: ClassVar["ProcessReplica"]

    def __init__(self, *, shares_beat: bool) -> None:
        self._failure: BaseException | None = None
        try:
            start_export("sbridge-bridge")
            self._thread = ReplicaThread(
                load_routes(), self.fail, destinations=load_destinations(), shares_beat=shares_beat
            )
        except BridgeError as error:
            sys.exit(f"error: {error}")
        self.tick = self._thread.tick
        # Every message makes many short-lived objects, and collecting less often saves a quarter of its cost.
        gc.freeze()
        gc.set_threshold(20_000, 2, 2)

    def __enter__(self) -> Self:
        ProcessReplica.running = self
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self.stop()
        self._thread.join()
        flush_spans()
        if isinstance(self._failure, BridgeError):
            sys.exit(f"error: {self._failure}")
        if self._failure:
            log.error("crashed", exc_info=self._failure)
            sys.exit(1)

    def fail(self, error: BaseException) -> None:
        """A bridge that cannot tick exits, so that it is restarted."""
        self._failure = error
        os.kill(os.getpid(), signal.SIGTERM)

    def stop(self, **_: Any) -> None:
        self._thread.stop()
        # A database or a broker that hangs must not keep the process for longer than is promised.
        deadline = threading.Timer(_EXIT_SECONDS, os._exit, [1 if self._failure else 0])
        deadline.daemon = True
        deadline.start()

"""The worker and the beat of the bridge's own Celery app."""

import signal
import sys
import threading
import warnings
from typing import Any

from celery import signals
from celery.apps import beat, worker
from celery.beat import Service
from celery.exceptions import SecurityWarning

from bridge.errors import BridgeError
from bridge_tasks.replica import ProcessReplica

EMBEDDED_BROKER = "memory://localhost/"


def _require_broker(app: Any, what: str) -> None:
    if app.conf.broker_url == EMBEDDED_BROKER:
        sys.exit(f"error: {what} needs CELERY_BROKER_URL; for both in one process, use `sbridge run`")


class StandaloneBeat(beat.Beat):  # type: ignore[misc]
    def run(self) -> None:
        _require_broker(self.app, "a beat with no worker")
        super().run()


class StandaloneWorker(worker.Worker):  # type: ignore[misc]
    """Runs the replica in its own process. With `-B`, beat is a thread there too, and needs no broker."""

    def __init__(self, beat: bool = False, **options: Any) -> None:
        if not beat:
            _require_broker(self.app, "a worker with no beat")
        self._beat = Service(self.app, scheduler_cls=self.app.conf.beat_scheduler) if beat else None
        # Celery warns against running as root because of pickles, but this app accepts only JSON.
        warnings.simplefilter("ignore", SecurityWarning)
        alone = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
        super().__init__(**options | alone | {"pool": "solo", "pool_cls": "solo", "concurrency": 1})

    def start(self) -> None:
        with ProcessReplica(shares_beat=not self._beat) as replica:
            signals.worker_shutting_down.connect(replica.stop)
            if self._beat:
                threading.Thread(
                    target=_run_beat, args=[self._beat, replica], name="beat", daemon=True
                ).start()
            super().start()

    def install_platform_tweaks(self, worker: Any) -> None:
        """Celery would exit 1 on SIGINT, and on SIGHUP restart inside a POST, even under nohup."""
        nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        super().install_platform_tweaks(worker)
        stop = signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else stop)


def _run_beat(service: Service, replica: ProcessReplica) -> None:
    try:
        service.start()
        replica.fail(BridgeError("beat has stopped"))
    except Exception as error:
        replica.fail(error)

"""Runs a worker until SIGTERM or Ctrl-C."""

import asyncio
import gc
import signal
from collections.abc import Callable

from bridge.jobs.client.connection import QueueConnection
from bridge.tracing.export import exporting
from bridge.worker.supervisor.process_pool import Pool, PoolOptions
from bridge.worker.supervisor.work_api import WorkApi
from bridge.worker.supervisor.work_loop import Supervisor
from bridge.worker.timing import Timing

_ALLOCATIONS_PER_COLLECTION = 20_000  # at the default of 700, every claim of 100 jobs would set one off


async def run_worker(
    options: PoolOptions, queues: list[str] | None, timing: Timing, on_stop: Callable[[], None] = lambda: None
) -> None:
    with exporting("sbridge-worker"):  # for the attempts whose process dies
        api = WorkApi(QueueConnection.load(), queues, timing)
        supervisor = Supervisor(api, Pool(options, timing), timing)
        _stop_on_signals(supervisor, on_stop)
        gc.freeze()  # spares each collection a walk over everything imported
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        try:
            await supervisor.run()
        finally:
            await api.close()


def _stop_on_signals(supervisor: Supervisor, on_stop: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()

    def stop() -> None:
        supervisor.stop()
        on_stop()
        loop.add_signal_handler(signal.SIGINT, lambda: supervisor.stop(hurry=True))

    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGINT, stop)

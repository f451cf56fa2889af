"""Runs a worker until SIGTERM or Ctrl-C."""

import asyncio
import gc
import signal

from bridge.jobs.client.connection import QueueConnection
from bridge.tracing.export import exporting
from bridge.worker.supervisor.process_pool import Pool, PoolOptions
from bridge.worker.supervisor.work_api import WorkApi
from bridge.worker.supervisor.work_loop import Supervisor
from bridge.worker.timing import Timing

_ALLOCATIONS_PER_COLLECTION = 20_000  # at the default of 700, every claim of 100 jobs would set one off


async def run_worker(options: PoolOptions, queues: list[str] | None, timing: Timing) -> None:
    with exporting("sbridge-worker"):  # for the attempts whose process dies
        api = WorkApi(QueueConnection.load(), queues, timing)
        supervisor = Supervisor(api, Pool(options, timing), timing)
        _stop_on_signals(supervisor)
        gc.freeze()  # spares each collection a walk over everything imported
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        try:
            await supervisor.run()
        finally:
            await api.close()


def _stop_on_signals(supervisor: Supervisor) -> None:
    loop = asyncio.get_running_loop()

    def interrupt() -> None:
        supervisor.stop()
        loop.add_signal_handler(signal.SIGINT, lambda: supervisor.stop(hurry=True))

    loop.add_signal_handler(signal.SIGTERM, supervisor.stop)
    loop.add_signal_handler(signal.SIGINT, interrupt)

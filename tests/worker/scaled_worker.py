"""`sbridge work` with timings of the test's choice, given as one JSON argument."""

import json
import sys

import uvloop

from bridge.logs import configure_logs
from bridge.worker.main import run_worker
from bridge.worker.supervisor.process_pool import PoolOptions
from bridge.worker.timing import Timing

if __name__ == "__main__":
    configure_logs()
    options, timing = json.loads(sys.argv[1])
    uvloop.run(run_worker(PoolOptions(**options), None, Timing(**timing)))

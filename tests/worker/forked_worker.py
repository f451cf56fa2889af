"""`sbridge work` with timings of the test's choice. It is forked from a server that has done its imports."""

import multiprocessing
import os

import uvloop

from bridge.logs import configure_logs
from bridge.worker.main import run_worker
from tests.support.processes import is_setting
from tests.support.waiting import until

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["bridge.worker.main", "pytest", "uvloop"])


class ForkedWorker:
    """A real supervisor with real children. `launcher` gives the folder and the settings, and kills it."""

    def __init__(self, launcher, url, options, timing):
        self.command = ["work", options.jobs]
        self._logs = [launcher.folder.parent / f"{len(launcher.processes)}.{each}" for each in ("out", "err")]
        for log in self._logs:
            log.touch()
        settings = {name: str(value) for name, value in (launcher.settings | {"QUEUE_URL": url}).items()}
        environment = {name: value for name, value in os.environ.items() if not is_setting(name)} | settings
        arguments = launcher.folder, environment, self._logs, options, timing
        self._process = _FORKS.Process(target=_work, args=arguments)
        self._process.start()
        launcher.processes.append(self)

    @property
    def running(self):
        return self._process.is_alive()

    @property
    def stdout(self):
        return self._logs[0].read_text(errors="replace")

    @property
    def stderr(self):
        return self._logs[1].read_text(errors="replace")

    @property
    def code(self):
        until(lambda: not self.running, "the worker to exit")
        return self._process.exitcode

    def send(self, signal):
        os.kill(self._process.pid, signal)

    def terminate(self):
        self._process.terminate()
        return self.code

    def kill(self):
        self._process.kill()
        self._process.join()


def _work(folder, environment, logs, options, timing):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment, SUPERVISOR=str(os.getpid()))
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    configure_logs()
    uvloop.run(run_worker(options, None, timing))

"""A child process: it loads the jobs, and runs those that the supervisor sends. It never calls `/v1/work`."""

import contextlib
import gc
import io
import os
import select
import signal
import socket
import sys
import threading
import time

from bridge.errors import BridgeError
from bridge.jobs.client.clients import Client
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.declaring.hooks import declared_hooks
from bridge.jobs.declaring.loading import load_jobs
from bridge.jobs.report_texts import sendable
from bridge.jobs.running.attempt import WorkerAccess
from bridge.processes.parent_link import ParentLink
from bridge.tracing.export import flush_spans, start_export
from bridge.worker import child_protocol, reports
from bridge.worker.child.job_runner import Runner
from bridge.worker.child.report_sender import SupervisorSender
from bridge.worker.child_protocol import Kind, ToChild, Unpacker
from bridge.worker.execution import integrations, job_logs, tracebacks
from bridge.worker.execution.executor import JobExecutor
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.execution.process_hooks import ProcessHooks
from bridge.worker.reports import Ticket

# An answer to a ping waits for the interpreter lock several times, each time behind every CPU-bound job.
_SWITCH_INTERVAL = 0.0005
_ALLOCATIONS_PER_COLLECTION = 5000  # at the default of 700, every claim of 100 jobs would set several off
_FLUSH_BEFORE_KILL = 0.5  # seconds; a job that has timed out runs on meanwhile


class _ChildProcess:
    def __init__(self, supervisor: socket.socket, sender: SupervisorSender, runner: Runner) -> None:
        self._supervisor, self._sender, self._runner = supervisor, sender, runner

    def serve(self) -> None:
        """Returns when the supervisor closes the socket, if no job is running then."""
        unpacker: Unpacker[ToChild] = Unpacker(ToChild)
        gone_by: float | None = None
        incoming = select.poll()
        incoming.register(self._supervisor, select.POLLIN)
        while True:
            # A frozen supervisor cannot stop a job whose concurrency slot is about to be given away.
            if not incoming.poll(None if gone_by is None else max(gone_by - time.monotonic(), 0) * 1000):
                self._die_if_busy()
            if not (data := self._supervisor.recv(2**18)):
                return self._die_if_busy()
            for message in unpacker.feed(data):
                match message:
                    case child_protocol.Run(jobs, gone_by):
                        self._sender.expect_reports(len(jobs))
                        self._runner.start(message)
                    case child_protocol.Answered(answers):
                        self._sender.answer(answers)
                    case child_protocol.Ping(gone_by):
                        self._sender.send(self._runner.loop.probe())
                        self._sender.send_progress()
                    case child_protocol.Cancel(ticket, timeout):
                        if timeout is not None:
                            self._describe_timeout(ticket, timeout)
                        self._runner.cancel(ticket)

    def _describe_timeout(self, ticket: Ticket, timeout: float) -> None:
        if job := self._runner.jobs.get(ticket):
            error = TimeoutError(reports.timeout_text(timeout)).with_traceback(self._runner.locate(ticket))
            self._runner.spans.fail(ticket, type(error).__name__)
            self._sender.send_progress()
            self._sender.send(child_protocol.Located(ticket, tracebacks.in_full(error)))
            # A user's log handler may be slow, and this thread must answer pings.
            threading.Thread(target=self._log_timeout, args=(job, error), daemon=True).start()

    def _log_timeout(self, job: JobToRun, error: TimeoutError) -> None:
        with integrations.own_sentry_scope():
            job_logs.log_exception("job_failed", job.labels, error)
        integrations.flush_sentry()
        flush_spans(_FLUSH_BEFORE_KILL)
        with contextlib.suppress(OSError):  # the process may have been dismissed meanwhile
            self._sender.send(child_protocol.Logged(job.ticket))

    def _die_if_busy(self) -> None:
        if self._sender.awaits_reports:
            os.killpg(0, signal.SIGKILL)


def main() -> None:
    parent = ParentLink()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # each `print` shows at once
    jobs, threads = sys.argv[1], int(sys.argv[2])
    try:
        job_logs.configure_job_logs()
        definitions = load_jobs(jobs)
        parent.fork_if_safe()
        _run_jobs(definitions, threads, parent.socket)
    except BridgeError as error:
        parent.socket.sendall(child_protocol.pack(child_protocol.CannotStart(sendable(str(error)))))
    integrations.flush_sentry()
    flush_spans()
    with contextlib.suppress(OSError):
        parent.socket.shutdown(socket.SHUT_RDWR)  # tells the supervisor that only the exit is left


def _run_jobs(definitions: dict[str, JobDefinition], threads: int, supervisor: socket.socket) -> None:
    sender = SupervisorSender(supervisor)
    executor = JobExecutor(
        definitions, declared_hooks.around, WorkerAccess(Client(), sender.set_progress, sender.ask)
    )
    runner = Runner(executor, threads, sender.add_report)
    hooks = ProcessHooks(declared_hooks, runner.loop.event_loop)
    hooks.start_up()
    hooks.context.run(integrations.close_django_connections)  # or shutdown hooks would get stale ones
    start_export("sbridge-worker")  # after the user's code, which may set a tracer provider
    gc.freeze()  # spares each collection a walk over everything imported
    kinds = {name: Kind(each.is_async, each.declared, each.needs_queue) for name, each in definitions.items()}
    sender.send(child_protocol.Ready(kinds))
    hooks.context.run(_ChildProcess(supervisor, sender, runner).serve)
    hooks.shut_down()
    gc.unfreeze()  # or a file that the user's code keeps open would never be flushed

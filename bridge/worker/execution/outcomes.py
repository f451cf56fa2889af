"""Turns the way in which an attempt ended into its report, and logs it if it was not a success."""

import contextlib
import logging
from collections.abc import Iterator

from bridge.jobs.running.exceptions import JobFailed, PermanentError, RetryLater, Waiting
from bridge.worker import reports
from bridge.worker.execution import job_logs, tracebacks
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report

_unfit_kinds: set[str] = set()


def of_result(job: JobToRun, result: object) -> Report:
    if job.knows_it_must_stop:  # it may have returned with its work half done
        return reports.release(job.ticket)
    if job.waits:
        return reports.waiting(job.ticket)
    try:
        return reports.success(job.ticket, result)
    except reports.BadResult as error:
        job_logs.log_exception("job_failed", job.labels, error)
        # It is not retried: the job's work is done, and doing it again gives the same result.
        return reports.failure(job.ticket, str(error), error_type=error.error_type, retry=False)


def of_unfit_arguments(job: JobToRun, cause: str) -> Report:
    """Only a kind's first is logged, since a worker that is out of date may be given its whole backlog."""
    if job.kind not in _unfit_kinds:
        _unfit_kinds.add(job.kind)
        job_logs.log(logging.WARNING, "job_arguments_unfit", **job.labels, cause=cause)
    return reports.failure(job.ticket, cause, retry=False, unfit=True)


def of_exception(job: JobToRun, error: BaseException) -> Report:
    if is_clean_exit(error):
        return of_result(job, None)
    leaves = [each for each in _leaves(error) if not isinstance(each, Waiting)]
    waits = [each.seconds for each in leaves if isinstance(each, RetryLater) and hasattr(each, "seconds")]
    if len(waits) == len(leaves):
        job_logs.log(logging.INFO, "job_retries_later", **job.labels, seconds=max(waits))
        return reports.retry_later(job.ticket, max(waits))
    job_logs.log_exception("job_failed", job.labels, error)
    details = {"traceback": tracebacks.in_full(error), **_failed_child(leaves[0])}
    if all(isinstance(each, PermanentError) for each in leaves):
        name = (JobFailed if isinstance(leaves[0], JobFailed) else PermanentError).__name__
        return reports.failure(job.ticket, text_of(leaves[0]), error_type=name, retry=False, **details)
    report = reports.failure(job.ticket, text_of(error), error_type=type(error).__name__[:256], **details)
    report.is_timeout = any("Timeout" in each.__name__ for each in type(error).__mro__)
    return report


def is_clean_exit(error: BaseException) -> bool:
    exited = isinstance(error, SystemExit) and error.code in (0, None)
    return exited or all(isinstance(each, Waiting) for each in _leaves(error))


def _failed_child(error: BaseException) -> dict[str, str]:
    """The job may have raised an error of its own in place of the `JobFailed`."""
    causes = (error, error.__cause__, error.__context__)
    return next(({"failed_child": each.job.job_id} for each in causes if isinstance(each, JobFailed)), {})


def text_of(error: BaseException) -> str:
    with contextlib.suppress(Exception):  # even `__str__` is the user's code
        return str(error) or type(error).__name__
    return type(error).__name__


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """A TaskGroup wraps whatever its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error

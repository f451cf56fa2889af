"""Turns the way in which an attempt ended into its report, and logs it if it was not a success."""

import contextlib
import logging
from collections.abc import Iterator

from bridge.jobs.running.running_job import PermanentError, RetryLater
from bridge.worker import reports
from bridge.worker.execution import job_logs, tracebacks
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report

_unfit_kinds: set[str] = set()


def of_result(job: JobToRun, result: object) -> Report:
    if job.knows_it_must_stop:  # it may have returned with its work half done
        return reports.release(job.ticket)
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
    leaves = list(_leaves(error))  # a TaskGroup wraps whatever its tasks raise
    waits = [each.seconds for each in leaves if isinstance(each, RetryLater) and hasattr(each, "seconds")]
    if len(waits) == len(leaves):
        job_logs.log(logging.INFO, "job_retries_later", **job.labels, seconds=max(waits))
        return reports.retry_later(job.ticket, max(waits))
    job_logs.log_exception("job_failed", job.labels, error)
    traceback = tracebacks.in_full(error)
    if all(isinstance(each, PermanentError) for each in leaves):
        name = PermanentError.__name__
        return reports.failure(
            job.ticket, text_of(leaves[0]), error_type=name, traceback=traceback, retry=False
        )
    report = reports.failure(
        job.ticket, text_of(error), error_type=type(error).__name__[:256], traceback=traceback
    )
    report.is_timeout = any("Timeout" in each.__name__ for each in type(error).__mro__)
    return report


def is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (0, None)


def text_of(error: BaseException) -> str:
    with contextlib.suppress(Exception):  # even `__str__` is the user's code
        return str(error) or type(error).__name__
    return type(error).__name__


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error

"""Turns Azure Service Bus messages into jobs, and runs them."""

from bridge.errors import BridgeError
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.calls import JobFunction, call
from bridge.jobs.client.clients import AsyncClient, Client
from bridge.jobs.client.connection import QueueError
from bridge.jobs.declaring.hooks import around_job, on_shutdown, on_startup
from bridge.jobs.declaring.job_decorator import job
from bridge.jobs.policies import Coalesce, Concurrency, RateLimit
from bridge.jobs.running.exceptions import JobFailed, PermanentError, RetryLater
from bridge.jobs.running.running_job import RunningJob, current_job
from bridge.jobs.steps import Signal
from bridge.jobs.wire import Batch, Job, JobRequest, Status

__all__ = [
    "AsyncClient",
    "Batch",
    "BridgeError",
    "Client",
    "Coalesce",
    "Concurrency",
    "InvalidJob",
    "Job",
    "JobFailed",
    "JobFunction",
    "JobRequest",
    "PermanentError",
    "QueueError",
    "RateLimit",
    "RetryLater",
    "RunningJob",
    "Signal",
    "Status",
    "around_job",
    "call",
    "current_job",
    "job",
    "on_shutdown",
    "on_startup",
]

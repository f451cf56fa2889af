"""Turns Azure Service Bus messages into jobs, and runs them."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.errors import BridgeError
    from bridge.jobs.arguments.conversion import InvalidJob
    from bridge.jobs.calls import call
    from bridge.jobs.client.clients import AsyncClient, Client
    from bridge.jobs.client.connection import QueueError
    from bridge.jobs.declaring.hooks import around_job, on_shutdown, on_startup
    from bridge.jobs.declaring.job_decorator import job
    from bridge.jobs.job_function import JobFunction
    from bridge.jobs.policies import Coalesce, Concurrency, RateLimit
    from bridge.jobs.running.exceptions import JobFailed, PermanentError, RetryLater
    from bridge.jobs.running.running_job import RunningJob, current_job
    from bridge.jobs.status import Status
    from bridge.jobs.steps import Signal
    from bridge.jobs.wire import Batch, Job, JobRequest
else:

    def __getattr__(name):
        """Imports a name at its first use, so that a program loads only the parts that it needs."""
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"bridge.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'bridge' has no attribute {name!r}", name=name)

    def __dir__():
        return sorted({*globals(), *__all__})


_NAMES_BY_MODULE = {
    "errors": ("BridgeError",),
    "jobs.arguments.conversion": ("InvalidJob",),
    "jobs.calls": ("call",),
    "jobs.client.clients": ("AsyncClient", "Client"),
    "jobs.client.connection": ("QueueError",),
    "jobs.declaring.hooks": ("around_job", "on_shutdown", "on_startup"),
    "jobs.declaring.job_decorator": ("job",),
    "jobs.job_function": ("JobFunction",),
    "jobs.policies": ("Coalesce", "Concurrency", "RateLimit"),
    "jobs.running.exceptions": ("JobFailed", "PermanentError", "RetryLater"),
    "jobs.running.running_job": ("RunningJob", "current_job"),
    "jobs.status": ("Status",),
    "jobs.steps": ("Signal",),
    "jobs.wire": ("Batch", "Job", "JobRequest"),
}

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

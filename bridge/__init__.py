"""Turns Azure Service Bus messages into jobs, and runs them."""

from bridge.errors import BridgeError
from bridge.jobs.arguments import InvalidJob
from bridge.jobs.client import Client, call
from bridge.jobs.connection import QueueError
from bridge.jobs.definition import job
from bridge.jobs.policies import Coalesce, Concurrency, RateLimit
from bridge.jobs.running import PermanentError, RunningJob, current_job
from bridge.jobs.wire import Batch, Job, Status

__all__ = [
    "Batch",
    "BridgeError",
    "Client",
    "Coalesce",
    "Concurrency",
    "InvalidJob",
    "Job",
    "PermanentError",
    "QueueError",
    "RateLimit",
    "RunningJob",
    "Status",
    "call",
    "current_job",
    "job",
]

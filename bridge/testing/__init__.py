"""Helpers for the tests of users' jobs. See docs/guides/test-jobs.md."""

from bridge.jobs.messages import PublishedMessage
from bridge.testing.direct_call import DirectCall, as_job
from bridge.testing.messages import DeadLettered
from bridge.testing.queue import InProcessQueue, RunLimitReached
from bridge.testing.worker import AttemptRecord

__all__ = [
    "AttemptRecord",
    "DeadLettered",
    "DirectCall",
    "InProcessQueue",
    "PublishedMessage",
    "RunLimitReached",
    "as_job",
]

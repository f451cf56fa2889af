"""Helpers for the tests of users' jobs. See docs/guides/test-jobs.md."""

from bridge.testing.direct_call import DirectCall, as_job
from bridge.testing.queue import InProcessQueue, RunLimitReached
from bridge.testing.worker import AttemptRecord

__all__ = ["AttemptRecord", "DirectCall", "InProcessQueue", "RunLimitReached", "as_job"]

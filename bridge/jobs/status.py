"""The statuses of a job."""

from enum import StrEnum


class Status(StrEnum):
    SCHEDULED = "scheduled"
    BLOCKED = "blocked"
    READY = "ready"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DISCARDED = "discarded"
    CANCELLED = "cancelled"


PENDING = frozenset({Status.SCHEDULED, Status.BLOCKED, Status.READY})
ENDED = frozenset({Status.SUCCEEDED, Status.FAILED, Status.DISCARDED, Status.CANCELLED})

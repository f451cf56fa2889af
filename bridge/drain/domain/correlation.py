"""What the ledger knows of a correlation, and what that means for a message that carries it."""

from dataclasses import dataclass
from enum import StrEnum

from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import CONFLICT, IN_FLIGHT, Outcome, Verdict


class CorrelationState(StrEnum):
    CLAIMED = "claimed"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNKNOWN = "unknown"
    UNTAKEN = "untaken"  # every POST failed in a way that cannot have made a job


@dataclass(frozen=True, slots=True)
class CorrelationRow:
    state: CorrelationState
    fingerprint: str
    subject: str | None
    fence: str
    lease_until: float
    job_order: str
    tries: int
    denials: int
    status: int | None
    job_id: str | None
    updated_at: float

    @property
    def may_have_job(self) -> bool:
        """While there can be no job, a message with any body may use the correlation."""
        return self.state not in (CorrelationState.REJECTED, CorrelationState.UNTAKEN)

    def matches(self, request: Request) -> bool:
        """Compares the body and the Subject. A row from before Subjects were recorded matches any."""
        return self.fingerprint == request.fingerprint and self.subject in (None, request.subject)


def known_verdict(row: CorrelationRow, request: Request, now: float) -> Verdict | None:
    """Returns the verdict if the row decides it, or None if the request must be claimed and POSTed."""
    if row.state == CorrelationState.CLAIMED and row.lease_until > now:
        return IN_FLIGHT
    if not row.may_have_job:
        return None
    if not row.matches(request):
        return CONFLICT
    return Verdict(Outcome.DUPLICATE, job_id=row.job_id) if row.state == CorrelationState.ACCEPTED else None


def needs_a_post(row: CorrelationRow | None, request: Request, now: float) -> bool:
    """False if the message's verdict is already known, in which case it is of no use as a probe."""
    if request.problem or row is None:
        return not request.problem
    if row.state == CorrelationState.REJECTED and row.job_order == request.order:
        return False
    return known_verdict(row, request, now) in (None, IN_FLIGHT)

"""What the ledger knows of a correlation, and what that means for a message that carries it."""

from dataclasses import dataclass, replace
from enum import StrEnum

from bridge.drain.domain.request import Request, idempotency_key
from bridge.drain.domain.settlement import back_off_seconds
from bridge.drain.domain.splitting import as_one_part
from bridge.drain.domain.timings import Timings
from bridge.drain.domain.verdict import (
    CONFLICT,
    IGNORED,
    IN_FLIGHT,
    KEY_REUSED,
    MAY_HAVE_ONE_JOB,
    EarlierPosts,
    Outcome,
    Verdict,
)


class CorrelationState(StrEnum):
    CLAIMED = "claimed"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNKNOWN = "unknown"
    UNTAKEN = "untaken"  # every POST failed in a way that cannot have made a job


FAILED_STATES = (CorrelationState.UNKNOWN, CorrelationState.UNTAKEN)


@dataclass(frozen=True, slots=True)
class CorrelationRow:
    state: CorrelationState
    fingerprint: str
    subject: str | None  # the request's `properties_digest`
    fence: str
    lease_until: float  # nobody else may POST until then: the end of a claim, or of a Retry-After
    job_order: str
    tries: int
    denials: int
    status: int | None
    job_id: str | None
    updated_at: float
    message_id: str | None = None  # None if it equals the correlation
    digest: str | None = None
    id: str = ""
    correlation: str = ""
    dedupe_id: str | None = None
    split: bool | None = None  # its POSTs were for the parts of a message

    @property
    def may_have_job(self) -> bool:
        """While there can be no job, a message with any body may use the correlation."""
        return self.state not in (CorrelationState.REJECTED, CorrelationState.UNTAKEN)

    def is_of(self, request: Request) -> bool:
        """The request is from the row's own message or an exact copy, whatever settings changed since."""
        return self.job_order == request.order or (self.digest is not None and self.digest == request.digest)

    def matches(self, request: Request) -> bool:
        """Whether the request asks for the same as the row's. An older row compares what it has stored."""
        digests = (None, request.properties_digest, request.properties_digest.partition("+")[0])
        alike = self.fingerprint == request.fingerprint and self.subject in digests
        return alike or self.is_of(request)

    def is_of_same_message(self, request: Request) -> bool:
        """For a row under another id, where equal content is not enough: a copy must keep its message id."""
        if self.job_order == request.order:
            return True
        message_id = self.correlation if self.message_id is None else self.message_id
        same_correlation = self.correlation == request.correlation or self.is_of(request)
        return message_id == request.message_id and same_correlation and self.matches(request)

    def duplicate(self, request: Request) -> Verdict:
        edited = self.job_order == request.order and self.digest != request.digest
        return Verdict(
            Outcome.DUPLICATE, job_id=self.job_id, earlier_body=edited or self.status == KEY_REUSED
        )

    def defers(self, request: Request, now: float) -> bool:
        """The target answered this request with a Retry-After that is still in force."""
        return self.state in FAILED_STATES and self.lease_until > now and self.matches(request)


def known_verdict(row: CorrelationRow, request: Request, now: float) -> Verdict | None:
    """Returns the verdict if the row decides it, or None if the request must be claimed and POSTed."""
    if row.state == CorrelationState.CLAIMED and row.lease_until > now:
        return IN_FLIGHT
    if row.defers(request, now):
        return _not_due(row, row.lease_until - now)
    if not row.may_have_job:
        return None
    if not row.matches(request):
        return CONFLICT
    if row.state == CorrelationState.ACCEPTED:
        return row.duplicate(request)
    return MAY_HAVE_ONE_JOB if request.parts is not None and not row.split else None


def back_off_verdict(
    row: CorrelationRow, request: Request, past: EarlierPosts, now: float, timings: Timings
) -> Verdict | None:
    """Withholds a message that was handed back before its retry was due.

    Without an acceptance since its failure, that may have been an outage, which has no back-off.
    """
    if not (row.state in FAILED_STATES and request.deliveries and past.outlived and not past.by_twin):
        return None
    failure = Verdict(
        Outcome.FAILED,
        status=row.status,
        past=EarlierPosts(tries=max(0, row.tries - 1)),
        retry_after=0 if row.lease_until else None,  # it had one, which has passed
    )
    wait = row.updated_at + back_off_seconds(failure, request.deliveries - 1, timings) - now
    unanswered = row.status is None and row.state == CorrelationState.UNKNOWN
    return replace(_not_due(row, wait), timed_out=unanswered) if wait > 0 else None


def _not_due(row: CorrelationRow, wait: float) -> Verdict:
    reason = f"HTTP {row.status}" if row.status else "no answer"
    return Verdict(Outcome.WITHHELD, reason, status=row.status, retry_after=wait)


def verdict_without_a_post(row: CorrelationRow | None, request: Request, now: float) -> Verdict:
    """For a request that is ignored or has a problem. It may have got a job before the rules were edited."""
    if row and row.is_of(request) and (verdict := known_verdict(row, request, now)):
        return verdict
    if request.problem:
        outcome = Outcome.UNMATCHED if request.unmatched else Outcome.MALFORMED
        return Verdict(outcome, request.dead_letter_reason, request.problem)
    return IGNORED


def with_earlier_key(row: CorrelationRow, request: Request) -> Request:
    """While an earlier POST may have made a job, its key is kept, even if a setting has changed since."""
    if row.may_have_job and row.split and request.parts is None:
        request = as_one_part(request)
    if not row.may_have_job or row.fingerprint == request.fingerprint:
        return request
    return _with_key(request, request.id, row.fingerprint)


def as_known_before(row: CorrelationRow, request: Request) -> Request:
    """Gives the request the ids that its message had in `row`, before the route was edited."""
    renamed = _with_key(request, row.id, request.fingerprint)
    return replace(renamed, correlation=row.correlation, dedupe_id=row.dedupe_id)


def _with_key(request: Request, identity: str, fingerprint: str) -> Request:
    key = idempotency_key(identity, fingerprint)
    content = request.content
    if request.postable:
        content = content.replace(request.key.encode(), key.encode())  # for BRIDGE_IDEMPOTENCY_FIELD
    return replace(request, id=identity, fingerprint=fingerprint, key=key, content=content)


def needs_a_post(row: CorrelationRow | None, request: Request, now: float) -> bool:
    """False if the message's verdict is already known, in which case it is of no use as a probe."""
    if not request.postable or row is None:
        return request.postable
    if row.state == CorrelationState.REJECTED and row.job_order == request.order:
        return False
    verdict = known_verdict(row, request, now)
    return verdict is None or not (verdict.completes or verdict.dead_letters)

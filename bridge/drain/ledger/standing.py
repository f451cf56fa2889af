"""A correlation's row, and what follows from it for a message that carries that correlation."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from enum import StrEnum

from sqlalchemy import Connection, exists, select

from bridge.drain.ledger.schema import correlations
from bridge.drain.request import Request
from bridge.drain.verdict import CONFLICT, DENIALS, IN_FLIGHT, Outcome, Past, Verdict


class State(StrEnum):
    CLAIMED = "claimed"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNKNOWN = "unknown"
    UNTAKEN = "untaken"  # every POST failed in a way that cannot have made a job


@dataclass(frozen=True, slots=True)
class Standing:
    state: State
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
        """If not, any body may use the correlation."""
        return self.state not in (State.REJECTED, State.UNTAKEN)

    def matches(self, request: Request) -> bool:
        """A row whose Subject was never recorded matches any, so that it still knows its own message."""
        return self.fingerprint == request.fingerprint and self.subject in (None, request.subject)


def decide(row: Standing, request: Request, now: float) -> Verdict | None:
    """The verdict that needs no POST, or None if the correlation is to be claimed."""
    if row.state == State.CLAIMED and row.lease_until > now:
        return IN_FLIGHT
    if not row.may_have_job:
        return None
    if not row.matches(request):
        return CONFLICT
    return Verdict(Outcome.DUPLICATE, job_id=row.job_id) if row.state == State.ACCEPTED else None


def awaits_the_target(row: Standing | None, request: Request, now: float) -> bool:
    """False if the message's verdict is known, so that a probe with it would show nothing."""
    if request.problem or row is None:
        return not request.problem
    if row.state == State.REJECTED and row.job_order == request.order:
        return False
    return decide(row, request, now) in (None, IN_FLIGHT)


def past_of(connection: Connection, scope: str, row: Standing, request: Request) -> Past:
    if not row.matches(request):
        return Past()
    accepted_since = exists().where(
        correlations.c.scope == scope,
        correlations.c.updated_at > row.updated_at,
        correlations.c.state == State.ACCEPTED,
    )
    outlived = bool(connection.scalar(select(accepted_since)))
    by_twin = row.job_order != request.order
    denials = 0 if by_twin else row.denials + (outlived and row.status in DENIALS)
    return Past(row.may_have_job, row.tries, denials, outlived, by_twin)


def read_rows(connection: Connection, ids: Collection[str], *, lock: bool = True) -> dict[str, Standing]:
    """Locks are taken in the order of the ids."""
    columns = [correlations.c[field.name] for field in fields(Standing)]
    query = select(correlations.c.id, *columns).where(correlations.c.id.in_(list(ids)))
    rows = connection.execute(query.order_by(correlations.c.id).with_for_update() if lock else query)
    return {row[0]: Standing(*row[1:]) for row in rows}

"""What `status` and `trace` show of events."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from sqlalchemy import Connection, func, select

from bridge.drain.ledger.schema import outbox, publishers, watches
from bridge.time_formats import utc_datetime


@dataclass(frozen=True)
class EventsSummary:
    unpublished: int
    lag_seconds: float  # how long the oldest of those has waited
    error: str | None  # why they wait
    open_jobs: int = 0
    recently_published: dict[str, int] = field(default_factory=dict)  # by status


@dataclass(frozen=True)
class EventRecord:
    event_id: str
    correlation_id: str
    status: str
    error_code: str | None
    queued_at: datetime
    published_at: datetime | None
    request_id: str  # in the ledger
    message_id: str | None


def read_events_summary(connection: Connection, scope: str, now: float) -> EventsSummary | None:
    """None if no event was ever written. The ledger is asked, since the operator's settings may differ."""
    ours = outbox.c.scope == scope
    waiting = select(func.count(), func.min(outbox.c.queued_at)).where(ours, outbox.c.published_at.is_(None))
    unpublished, oldest_at = connection.execute(waiting).one()
    publisher = connection.execute(select(publishers.c.error).where(publishers.c.scope == scope)).first()
    if not (unpublished or publisher):
        return None
    return EventsSummary(
        unpublished,
        lag_seconds=round(max(0, now - (oldest_at or now)), 1),
        error=publisher.error if publisher and unpublished else None,
    )


def with_counts(connection: Connection, scope: str, events: EventsSummary, since: float) -> EventsSummary:
    recent = select(outbox.c.status, func.count()).where(
        outbox.c.scope == scope, outbox.c.published_at > since
    )
    return replace(
        events,
        open_jobs=connection.execute(select(func.count()).where(watches.c.scope == scope)).scalar_one(),
        recently_published={row[0]: row[1] for row in connection.execute(recent.group_by(outbox.c.status))},
    )


def read_events(connection: Connection, identity: str, most: int) -> list[EventRecord]:
    """A request's latest events, oldest first."""
    columns = outbox.c[
        "event_id", "correlation", "status", "error_code", "queued_at", "published_at", "message_id"
    ]
    latest = select(*columns).where(outbox.c.id == identity).order_by(outbox.c.number.desc()).limit(most)
    return [
        EventRecord(
            row.event_id,
            row.correlation,
            row.status,
            row.error_code,
            utc_datetime(row.queued_at),
            utc_datetime(row.published_at) if row.published_at else None,
            identity,
            row.message_id,
        )
        for row in connection.execute(latest).all()[::-1]
    ]

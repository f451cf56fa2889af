"""Finds requests in the ledger by any of their ids, each with the steps that it went through."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, inspect, select, union

from bridge.admin.message_summary import id_variants, spellings_of
from bridge.admin.target_queries import TargetJobStatus
from bridge.admin.time_formats import utc_datetime
from bridge.drain.domain.correlation import CorrelationState
from bridge.drain.domain.request import ledger_id
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.schema import correlations, correlations_in_every_revision, history

REDELIVERED = "redelivered"  # the very message that was accepted came again, as it does after a probe

_MOST_STEPS = 100


@dataclass(frozen=True)
class HistoryStep:
    at: datetime
    outcome: str
    reason: str
    message_id: str | None
    sent_at: datetime  # when that message was enqueued


@dataclass
class RequestHistory:
    """The history of one correlation id, which several messages may share."""

    id: str  # in the ledger
    correlation_id: str
    verdict: str  # `accepted` if any message was, else the latest outcome
    tries: int  # POSTs of the latest message that was POSTed
    steps: list[HistoryStep]
    job_id: str | None
    job: TargetJobStatus | None = None


def find_requests(
    connection: Connection, scope: str, wanted: Collection[str], now: float, most: int
) -> list[RequestHistory]:
    """Those that have one of `wanted` as their correlation id, dedupe id, message id or job id."""
    ids = connection.execute(_matching(connection, scope, wanted).limit(most)).scalars().all()
    return sorted(
        (_history_of(connection, each, now) for each in ids), key=lambda request: request.steps[0].at
    )


def _matching(connection: Connection, scope: str, wanted: Collection[str]) -> Any:
    names = id_variants(*wanted)
    exact = [ledger_id(scope, form) for each in wanted for form in spellings_of(each)]
    by_name = (correlations.c.message_id, correlations.c.job_id, history.c.message_id)
    # An operator's command does not migrate the ledger, and revision 1 has no such column.
    has_dedupe_ids = any(
        each["name"] == "dedupe_id" for each in inspect(connection).get_columns(history.name)
    )
    return union(
        *(
            select(table.c.id).where(
                c.in_(names), table.c.dedupe_id.is_not(None), table.c.scope + "" == scope
            )
            for table in ((correlations, history) if has_dedupe_ids else ())
            for c in (table.c.correlation, table.c.dedupe_id)
        ),
        *(select(table.c.id).where(table.c.id.in_(exact)) for table in (correlations, history)),
        # The `+ ""` keeps the planner off the index on scope, which every row shares.
        *(select(c.table.c.id).where(c.in_(names), c.table.c.scope + "" == scope) for c in by_name),
    )


def _history_of(connection: Connection, identity: str, now: float) -> RequestHistory:
    columns = history.c["at", "outcome", "reason", "message_id", "correlation", "job_order"]
    latest = select(*columns).where(history.c.id == identity).order_by(history.c.number.desc())
    past = connection.execute(latest.limit(_MOST_STEPS)).all()[::-1]
    steps = [
        HistoryStep(utc_datetime(s.at), s.outcome, s.reason, s.message_id, _sent_at(s.job_order))
        for s in past
    ]
    current = select(*correlations_in_every_revision).where(correlations.c.id == identity)
    row = connection.execute(current).first()
    if row is None:
        return RequestHistory(identity, past[-1].correlation, steps[-1].outcome, 0, steps, None)
    for place, saved in enumerate(past):
        if (saved.outcome, saved.job_order) == (Outcome.DUPLICATE, row.job_order):
            steps[place] = replace(steps[place], outcome=REDELIVERED)
    own = _step_of(row, now)
    if (
        row.state in (CorrelationState.ACCEPTED, CorrelationState.CLAIMED) or not steps
    ):  # else it is in `history`
        steps = sorted([*steps, own], key=lambda step: step.at)
    verdict = own.outcome if row.state == CorrelationState.ACCEPTED else steps[-1].outcome
    return RequestHistory(identity, row.correlation, verdict, row.tries, steps, row.job_id)


def _step_of(row: Any, now: float) -> HistoryStep:
    if row.state == CorrelationState.ACCEPTED:
        outcome, reason = Outcome.ACCEPTED, f"HTTP {row.status}"
    elif row.state != CorrelationState.CLAIMED:
        outcome, reason = Outcome.WITHHELD, "the gate shut before the POST"
    elif row.lease_until > now:
        outcome, reason = Outcome.IN_FLIGHT, "no answer yet"
    else:
        outcome, reason = Outcome.FAILED, "its replica died before the answer"
    message_id = row.correlation if row.message_id is None else row.message_id or None
    return HistoryStep(
        utc_datetime(row.updated_at), outcome.value, reason, message_id, _sent_at(row.job_order)
    )


def _sent_at(job_order: str) -> datetime:
    return utc_datetime(int(job_order.partition("-")[0]) / 1000)

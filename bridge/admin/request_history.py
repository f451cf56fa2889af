"""Finds requests in the ledger by any of their ids, each with the steps that it went through."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Column, Connection, Select, select, union

from bridge.admin.message_summary import id_variants, spellings_of
from bridge.admin.target_queries import TargetJobStatus
from bridge.drain.domain.correlation import CorrelationState
from bridge.drain.domain.request import ledger_id
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.schema import correlations, history, parts
from bridge.time_formats import utc_datetime

REDELIVERED = "redelivered"  # the very message that was accepted came again, as it does after a probe

_MOST_STEPS = 100


@dataclass(frozen=True)
class HistoryStep:
    at: datetime
    outcome: str
    reason: str
    message_id: str | None
    sent_at: datetime  # when that message was enqueued
    type: str | None = None  # of that message


@dataclass
class SplitJob:
    kind: str
    job_id: str | None
    job: TargetJobStatus | None = None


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
    kind: str | None = None  # that the request gave its job
    jobs: list[SplitJob] = field(default_factory=list)  # in place of those two, if its message was split


def find_requests(
    connection: Connection, scope: str, wanted: Collection[str], now: float, most: int
) -> list[RequestHistory]:
    """Those that have one of `wanted` as their correlation id, dedupe id, message id or job id."""
    ids = connection.execute(_matching(scope, wanted).limit(most)).scalars().all()
    return sorted(
        (_history_of(connection, each, now) for each in ids), key=lambda request: request.steps[0].at
    )


def _matching(scope: str, wanted: Collection[str]) -> Any:
    names = id_variants(*wanted)
    ids = [ledger_id(scope, form) for each in wanted for form in spellings_of(each)]

    def named(column: Column[Any]) -> Select[Any]:
        # The `+ ""` keeps the planner off the index on scope, which every row shares.
        return select(column.table.c.id).where(column.in_(names), column.table.c.scope + "" == scope)

    of_parts = select(correlations.c.id).join(parts).where(correlations.c.scope + "" == scope)
    searches = [named(correlations.c.job_id), of_parts.where(parts.c.job_id.in_(names))]
    for table in (correlations, history):
        searches += [select(table.c.id).where(table.c.id.in_(ids)), named(table.c.message_id)]
        indexed = table.c.dedupe_id.is_not(None)
        searches += [named(column).where(indexed) for column in (table.c.correlation, table.c.dedupe_id)]
    return union(*searches)


def _history_of(connection: Connection, identity: str, now: float) -> RequestHistory:
    columns = history.c["at", "outcome", "reason", "message_id", "correlation", "job_order", "type"]
    latest = select(*columns).where(history.c.id == identity).order_by(history.c.number.desc())
    past = connection.execute(latest.limit(_MOST_STEPS)).all()[::-1]
    steps = [
        HistoryStep(utc_datetime(s.at), s.outcome, s.reason, s.message_id, _sent_at(s.job_order), s.type)
        for s in past
    ]
    row = connection.execute(select(correlations).where(correlations.c.id == identity)).first()
    if row is None:
        return RequestHistory(identity, past[-1].correlation, steps[-1].outcome, 0, steps, None)
    for place, saved in enumerate(past):
        if (saved.outcome, saved.job_order) == (Outcome.DUPLICATE, row.job_order):
            steps[place] = replace(steps[place], outcome=REDELIVERED)
    own = _step_of(row, now)
    if own.outcome != Outcome.WITHHELD or not steps:  # any other state has its step in `history`
        steps = sorted([*steps, own], key=lambda step: step.at)
    verdict = own.outcome if own.outcome == Outcome.ACCEPTED else steps[-1].outcome
    made = (
        select(parts.c.kind, parts.c.job_id)
        .where(parts.c.id == identity)
        .order_by(parts.c.kind, parts.c.name)
    )
    jobs = [SplitJob(*each) for each in connection.execute(made)] if row.split else []
    return RequestHistory(
        identity, row.correlation, verdict, row.tries, steps, row.job_id, kind=row.kind, jobs=jobs
    )


def _step_of(row: Any, now: float) -> HistoryStep:
    lost = row.state == CorrelationState.UNKNOWN and row.job_id  # the queue took it, and has lost its job
    if row.state == CorrelationState.ACCEPTED or lost:
        outcome, reason = Outcome.ACCEPTED, f"HTTP {row.status}"
    elif row.state != CorrelationState.CLAIMED:
        outcome, reason = Outcome.WITHHELD, "the gate shut before the POST"
    elif row.lease_until > now:
        outcome, reason = Outcome.IN_FLIGHT, "no answer yet"
    else:
        outcome, reason = Outcome.FAILED, "its replica died before the answer"
    message_id = row.correlation if row.message_id is None else row.message_id or None
    return HistoryStep(
        utc_datetime(row.updated_at), outcome.value, reason, message_id, _sent_at(row.job_order), row.type
    )


def _sent_at(job_order: str) -> datetime:
    return utc_datetime(int(job_order.partition("-")[0]) / 1000)

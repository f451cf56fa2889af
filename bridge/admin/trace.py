"""Finds out what happened to a message, from the ledger, the bus and the target, for `sbridge trace`."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, inspect, select, union

from bridge.admin.bridge_state import existing_ledger, read_bridge_state, unused_ledger_warning
from bridge.admin.event_reports import EventRecord, read_events
from bridge.admin.message_summary import MessageSummary, id_variants
from bridge.admin.peeking import PARTITIONS_HIDE, SESSIONS_HIDE, Peeker
from bridge.admin.target_queries import TargetJobStatus, header_fields_of, read_job
from bridge.admin.time_formats import utc_datetime
from bridge.drain.bus.client import Bus, Forwarded
from bridge.drain.domain.correlation import CorrelationState
from bridge.drain.domain.request import ledger_id
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.schema import correlations, correlations_in_every_revision, history
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

_MOST_SHOWN = 100  # the limit on requests, on the steps of each, and on messages found on the bus
_MOST_PEEKED = 10_000


@dataclass(frozen=True)
class HistoryStep:
    at: datetime
    outcome: str
    reason: str
    message_id: str | None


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


@dataclass
class Trace:
    id: str
    requests: list[RequestHistory] = field(default_factory=list)
    waiting: list[MessageSummary] = field(default_factory=list)
    dead_letters: list[MessageSummary] = field(default_factory=list)
    events: list[EventRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be searched
    errors: list[str] = field(default_factory=list)

    @property
    def found(self) -> bool:
        return bool(self.requests or self.waiting or self.dead_letters or self.events)


async def trace(settings: BridgeSettings, wanted: str) -> Trace:
    """Returns every request that has `wanted` as its correlation id, dedupe id, message id or job id."""
    result = Trace(wanted)
    jobs: dict[str, dict[str, str]] = {}  # the header fields of each job, by its id
    try:
        async with existing_ledger(settings) as ledger:
            if not (await read_bridge_state(ledger)).known:
                result.notes.append(unused_ledger_warning(settings))
            if ledger:
                await _read_ledger(result, ledger)
                result.events = await ledger.read(lambda connection: _events(connection, result, ledger))
                jobs = await ledger.read(lambda connection: _jobs(connection, result))
    except BridgeError as error:
        result.errors.append(f"BRIDGE_DATABASE_URL: {error}")
    statuses = await asyncio.gather(*(read_job(settings, job_id, fields) for job_id, fields in jobs.items()))
    for request in result.requests:
        request.job = dict(zip(jobs, statuses, strict=True)).get(request.job_id or "")
    outcomes = {step.outcome for request in result.requests for step in request.steps}
    if not outcomes or outcomes - {Outcome.ACCEPTED, Outcome.DUPLICATE, Outcome.IGNORED}:
        async with Bus(settings) as bus:
            result.waiting, result.dead_letters = await asyncio.gather(
                _search(result, bus, settings, dead=False), _search(result, bus, settings, dead=True)
            )
    return result


async def _read_ledger(result: Trace, ledger: Ledger) -> None:
    def read(connection: Connection) -> list[RequestHistory]:
        matching = _matching(connection, ledger.scope, result.id)
        ids = connection.execute(matching.limit(_MOST_SHOWN + 1)).scalars().all()
        return [_history_of(connection, identity, ledger.now()) for identity in ids]

    requests = sorted(await ledger.read(read), key=lambda request: request.steps[0].at)
    result.requests = requests[:_MOST_SHOWN]
    if len(requests) > _MOST_SHOWN:
        result.notes.append(f"only {_MOST_SHOWN} of the requests that match are shown")


def _jobs(connection: Connection, result: Trace) -> dict[str, dict[str, str]]:
    return {each.job_id: header_fields_of(connection, each.id) for each in result.requests if each.job_id}


def _events(connection: Connection, result: Trace, ledger: Ledger) -> list[EventRecord]:
    """Also searches by the id itself, as a message that expired unreceived has an event but no history."""
    ids = dict.fromkeys([*(request.id for request in result.requests), ledger_id(ledger.scope, result.id)])
    return [told for identity in ids for told in read_events(connection, identity, _MOST_SHOWN)]


def _matching(connection: Connection, scope: str, wanted: str) -> Any:
    names, exact = id_variants(wanted), [ledger_id(scope, form) for form in (wanted, wanted.strip())]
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
    columns = history.c["at", "outcome", "reason", "message_id", "correlation"]
    latest = select(*columns).where(history.c.id == identity).order_by(history.c.number.desc())
    past = connection.execute(latest.limit(_MOST_SHOWN)).all()[::-1]
    steps = [HistoryStep(utc_datetime(step.at), step.outcome, step.reason, step.message_id) for step in past]
    current = select(*correlations_in_every_revision).where(correlations.c.id == identity)
    row = connection.execute(current).first()
    if row is None:
        return RequestHistory(identity, past[-1].correlation, steps[-1].outcome, 0, steps, None)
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
    return HistoryStep(utc_datetime(row.updated_at), outcome.value, reason, row.message_id or row.correlation)


async def _search(result: Trace, bus: Bus, settings: BridgeSettings, dead: bool) -> list[MessageSummary]:
    what = "dead letters" if dead else "waiting messages"
    if settings.sessions and not dead:
        result.notes.append(f"{what} were not searched: {SESSIONS_HIDE}")
        return []
    ids = id_variants(result.id)
    if settings.mapper.passes_through:  # on other routes, unrelated requests can share a correlation id
        ids |= {request.correlation_id for request in result.requests}
    found: list[MessageSummary] = []
    peeked = 0
    try:
        async with Peeker(bus, dead_letters=dead) as peeker:
            async for message in peeker.messages():
                if peeked >= _MOST_PEEKED or len(found) >= _MOST_SHOWN:
                    result.notes.append(f"only the first {peeked:,} {what} were searched")
                    break
                peeked += 1
                if (summary := MessageSummary.of(message, settings)).has_id(ids):
                    found.append(summary)
        if peeker.partitioned:
            result.notes.append(f"the search of the {what} may be partial: {PARTITIONS_HIDE}")
    except Forwarded as error:
        result.notes.append(f"{what} were not searched: {error}")
    except BridgeError as error:
        result.errors.append(f"{what} were not searched: {error}")
    return found

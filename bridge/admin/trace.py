"""The answer to "what happened to my message?", from the ledger, the bus and the target."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select, union

from bridge.admin.asking import JobStanding, read_job
from bridge.admin.deployment import existing_ledger, not_shared, read_deployment
from bridge.admin.letters import Letter, spellings
from bridge.admin.peeking import SESSIONS_HIDE, Peeker
from bridge.admin.times import moment
from bridge.drain.bus.client import Bus
from bridge.drain.events.reports import Told, read_told
from bridge.drain.ledger.schema import correlations, correlations_in_every_revision, history
from bridge.drain.ledger.standing import State
from bridge.drain.ledger.store import Ledger
from bridge.drain.request import ledger_id
from bridge.drain.settings import BridgeSettings
from bridge.drain.verdict import Outcome
from bridge.errors import BridgeError

_MOST_SHOWN = 100  # requests, steps of each, and messages on the bus
_MOST_PEEKED = 10_000


@dataclass(frozen=True)
class Step:
    at: datetime
    outcome: str
    reason: str
    message_id: str | None


@dataclass
class Story:
    """Of one correlation, which several messages may share."""

    id: str  # in the ledger
    correlation_id: str
    verdict: str  # `accepted` if any message was, else the latest outcome
    tries: int  # POSTs of the latest message that was POSTed
    steps: list[Step]
    job_id: str | None
    job: JobStanding | None = None


@dataclass
class Trace:
    id: str
    requests: list[Story] = field(default_factory=list)
    waiting: list[Letter] = field(default_factory=list)
    dead_letters: list[Letter] = field(default_factory=list)
    events: list[Told] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # where it could not look
    errors: list[str] = field(default_factory=list)

    @property
    def found(self) -> bool:
        return bool(self.requests or self.waiting or self.dead_letters or self.events)


async def trace(settings: BridgeSettings, wanted: str) -> Trace:
    """`wanted` may be one request's correlation id and another's message or job id. All are given."""
    result = Trace(wanted)
    try:
        async with existing_ledger(settings) as ledger:
            if not (await read_deployment(ledger)).known:
                result.notes.append(not_shared(settings))
            if ledger:
                await _ask_ledger(result, ledger)
                result.events = await ledger.read(lambda connection: _events(connection, result, ledger))
    except BridgeError as error:
        result.errors.append(f"BRIDGE_DATABASE_URL: {error}")
    await _ask_target(result.requests, settings)
    outcomes = {step.outcome for story in result.requests for step in story.steps}
    if not outcomes or outcomes - {Outcome.ACCEPTED, Outcome.DUPLICATE}:
        async with Bus(settings) as bus:
            result.waiting, result.dead_letters = await asyncio.gather(
                _search(result, bus, settings, dead_letters=False),
                _search(result, bus, settings, dead_letters=True),
            )
    return result


async def _ask_ledger(result: Trace, ledger: Ledger) -> None:
    def read(connection: Connection) -> list[Story]:
        ids = connection.execute(_matching(ledger.scope, result.id).limit(_MOST_SHOWN + 1)).scalars().all()
        return [_story(connection, identity, ledger.now()) for identity in ids]

    stories = sorted(await ledger.read(read), key=lambda story: story.steps[0].at)
    result.requests = stories[:_MOST_SHOWN]
    if len(stories) > _MOST_SHOWN:
        result.notes.append(f"only {_MOST_SHOWN} of the requests that match are shown")


def _events(connection: Connection, result: Trace, ledger: Ledger) -> list[Told]:
    """A message that expired unseen has an event and no story."""
    ids = dict.fromkeys([*(story.id for story in result.requests), ledger_id(ledger.scope, result.id)])
    return [told for identity in ids for told in read_told(connection, identity, _MOST_SHOWN)]


def _matching(scope: str, wanted: str) -> Any:
    names, exact = spellings(wanted), [ledger_id(scope, form) for form in (wanted, wanted.strip())]
    by_name = (correlations.c.message_id, correlations.c.job_id, history.c.message_id)
    return union(
        *(select(table.c.id).where(table.c.id.in_(exact)) for table in (correlations, history)),
        # The `+ ""` keeps the planner off the index on scope, which every row shares.
        *(select(c.table.c.id).where(c.in_(names), c.table.c.scope + "" == scope) for c in by_name),
    )


def _story(connection: Connection, identity: str, now: float) -> Story:
    latest = select(history).where(history.c.id == identity).order_by(history.c.number.desc())
    past = connection.execute(latest.limit(_MOST_SHOWN)).all()[::-1]
    steps = [Step(moment(step.at), step.outcome, step.reason, step.message_id) for step in past]
    row = connection.execute(
        select(*correlations_in_every_revision).where(correlations.c.id == identity)
    ).first()
    if row is None:
        return Story(identity, past[-1].correlation, steps[-1].outcome, 0, steps, None)
    own = _step_of(row, now)
    if row.state in (State.ACCEPTED, State.CLAIMED) or not steps:  # else the history has it
        steps = sorted([*steps, own], key=lambda step: step.at)
    verdict = own.outcome if row.state == State.ACCEPTED else steps[-1].outcome
    return Story(identity, row.correlation, verdict, row.tries, steps, row.job_id)


def _step_of(row: Any, now: float) -> Step:
    if row.state == State.ACCEPTED:
        outcome, reason = Outcome.ACCEPTED, f"HTTP {row.status}"
    elif row.state != State.CLAIMED:
        outcome, reason = Outcome.WITHHELD, "the gate shut before the POST"
    elif row.lease_until > now:
        outcome, reason = Outcome.IN_FLIGHT, "no answer yet"
    else:
        outcome, reason = Outcome.FAILED, "its replica died before the answer"
    return Step(moment(row.updated_at), outcome.value, reason, row.message_id or row.correlation)


async def _ask_target(stories: list[Story], settings: BridgeSettings) -> None:
    job_ids = list({story.job_id for story in stories if story.job_id})
    jobs = await asyncio.gather(*(read_job(settings, job_id) for job_id in job_ids))
    for story in stories:
        story.job = jobs[job_ids.index(story.job_id)] if story.job_id else None


async def _search(result: Trace, bus: Bus, settings: BridgeSettings, *, dead_letters: bool) -> list[Letter]:
    what = "dead letters" if dead_letters else "waiting messages"
    if settings.sessions and not dead_letters:
        result.notes.append(f"{what} were not searched: {SESSIONS_HIDE}")
        return []
    ids = spellings(result.id) | {story.correlation_id for story in result.requests}
    found: list[Letter] = []
    peeked = 0
    try:
        async with Peeker(bus, dead_letters=dead_letters) as peeker:
            async for message in peeker.messages():
                if peeked >= _MOST_PEEKED or len(found) >= _MOST_SHOWN:
                    result.notes.append(f"only the first {peeked:,} {what} were searched")
                    break
                peeked += 1
                if (letter := Letter.of(message, settings)).goes_by(ids):
                    found.append(letter)
    except BridgeError as error:
        result.errors.append(f"{what} were not searched: {error}")
    return found

"""Claims on correlations: a renewed, fenced lease from before a POST until its verdict is recorded."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection, update

from bridge.drain.ledger.rows import execute_with_rows
from bridge.drain.ledger.schema import correlations, history
from bridge.drain.ledger.standing import State, decide, past_of, read_rows
from bridge.drain.ledger.store import Ledger
from bridge.drain.request import Request
from bridge.drain.verdict import IN_FLIGHT, Outcome, Past, Verdict, malformed

LEASE_SECONDS = 8


@dataclass(frozen=True, slots=True)
class Claim:
    request: Request
    fence: str
    peeked: bool
    past: Past = Past()  # noqa: RUF009


# Hears, inside their transaction, of the verdicts that settle messages.
Listener = Callable[[Connection, Sequence[tuple[Request, Verdict]]], None]


class Claims:
    def __init__(self, ledger: Ledger, listener: Listener | None = None) -> None:
        self._ledger, self._listener = ledger, listener

    async def claim(self, request: Request, *, peeked: bool = False) -> Claim | Verdict:
        """The right to POST the request, or the verdict that stands without a POST."""
        return await self._ledger.write_grouped(self._claim_all, Claim(request, secrets.token_hex(8), peeked))

    async def record(self, claim: Claim, verdict: Verdict) -> bool:
        """Ends the claim. False if it had lapsed and another has taken its place."""
        return await self._ledger.write_grouped(self._record_all, (claim, verdict))

    async def renew(self, claims: Collection[Claim]) -> None:
        def extend(connection: Connection) -> None:
            read_rows(connection, [claim.request.id for claim in claims])
            connection.execute(
                update(correlations)
                .where(correlations.c.id.in_([claim.request.id for claim in claims]))
                .where(correlations.c.fence.in_([claim.fence for claim in claims]))
                .values(lease_until=self._ledger.now() + LEASE_SECONDS)
            )

        await self._ledger.write(extend)

    def _claim_all(self, connection: Connection, wanted: list[Claim]) -> Sequence[Claim | Verdict]:
        now = self._ledger.now()
        firsts = {claim.request.id: claim for claim in reversed(wanted) if not claim.request.problem}
        if self._write_claims(connection, firsts.values(), now, _UNLESS_KNOWN) == len(wanted):
            return wanted

        rows = read_rows(connection, firsts)
        answers: list[Claim | Verdict] = []
        retaken: list[Claim] = []
        for claim in wanted:
            request, row = claim.request, rows.get(claim.request.id)
            if request.problem:
                answers.append(malformed(request.problem))
            elif row is None:  # pruned just now, or retaken just above
                answers.append(IN_FLIGHT)
            elif row.fence == claim.fence:
                answers.append(claim)
            elif verdict := decide(row, request, now):
                answers.append(verdict)
            else:
                retaken.append(
                    replace(
                        claim, past=past_of(connection, self._ledger.scope, rows.pop(request.id), request)
                    )
                )
                answers.append(retaken[-1])
        self._write_claims(connection, retaken, now, _OVER_THE_OLD)
        judged = zip(wanted, answers, strict=True)
        self._keep(connection, [(c, v) for c, v in judged if isinstance(v, Verdict) and not c.peeked], now)
        return answers

    def _write_claims(
        self, connection: Connection, claims: Collection[Claim], now: float, on_conflict: str
    ) -> int:
        rows = list(map(_as_row, claims))
        values = {"scope": self._ledger.scope, "now": now, "lease_until": now + LEASE_SECONDS}
        # Sorted, so that replicas take their row locks in one order.
        return execute_with_rows(connection, _CLAIM + on_conflict, _CLAIM_COLUMNS, sorted(rows), values)

    def _record_all(self, connection: Connection, ended: list[tuple[Claim, Verdict]]) -> list[bool]:
        now = self._ledger.now()
        rows = [(c.request.id, c.fence, _state_after(c, v), v.status, v.job_id) for c, v in ended]
        kept = [True] * len(ended)
        if execute_with_rows(connection, _RECORD, _RECORD_COLUMNS, rows, {"now": now}) < len(ended):
            fences = {row.fence for row in read_rows(connection, [c.request.id for c, _ in ended]).values()}
            kept = [claim.fence in fences for claim, _ in ended]
        self._keep(connection, [each for each, held in zip(ended, kept, strict=True) if held], now)
        return kept

    def _keep(self, connection: Connection, judged: list[tuple[Claim, Verdict]], now: float) -> None:
        rows = [
            (c.request.id, c.request.correlation, c.request.message_id, c.request.order, v.outcome, v.reason)
            for c, v in judged
            if v.outcome not in (Outcome.ACCEPTED, Outcome.IN_FLIGHT, Outcome.WITHHELD)
        ]
        execute_with_rows(
            connection, _ADD_HISTORY, _HISTORY_COLUMNS, rows, {"scope": self._ledger.scope, "now": now}
        )
        # A peeked message's rejection settles nothing: it is POSTed again when it is received.
        settling = [(c.request, v) for c, v in judged if v.completes or (v.dead_letters and not c.peeked)]
        if self._listener and settling:
            self._listener(connection, settling)


def _as_row(claim: Claim) -> tuple[str | int | None, ...]:
    request, past = claim.request, claim.past
    message_id = None if request.message_id == request.correlation else request.message_id
    known = (request.id, request.correlation, request.fingerprint, claim.fence, message_id, request.order)
    return (*known, past.tries + 1, past.denials, request.subject)


def _state_after(claim: Claim, verdict: Verdict) -> State:
    if verdict.from_target:
        return State.ACCEPTED if verdict.completes else State.REJECTED
    unknown = claim.past.unknown if verdict.outcome is Outcome.WITHHELD else verdict.unknown
    return State.UNKNOWN if unknown else State.UNTAKEN


_CLAIM_COLUMNS = (
    "id text, correlation text, fingerprint text, fence text, message_id text, job_order text, "
    "tries integer, denials integer, subject text"
)
_CLAIM = f"""
    INSERT INTO {correlations.name}
        (id, correlation, fingerprint, fence, message_id, job_order, tries, denials, subject,
         scope, state, lease_until, updated_at)
    SELECT given.*, :scope, 'claimed', :lease_until, :now FROM {{given}} WHERE true
    ON CONFLICT (id) """
_UNLESS_KNOWN = "DO NOTHING"
_OVER_THE_OLD = """DO UPDATE SET
    fingerprint = excluded.fingerprint, fence = excluded.fence, message_id = excluded.message_id,
    job_order = excluded.job_order, tries = excluded.tries, denials = excluded.denials, state = 'claimed',
    subject = excluded.subject, status = NULL, lease_until = excluded.lease_until,
    updated_at = excluded.updated_at"""

_RECORD_COLUMNS = "id text, fence text, state text, status integer, job_id text"
_RECORD = f"""
    UPDATE {correlations.name} AS claimed
    SET state = given.state, status = given.status, job_id = given.job_id, updated_at = :now
    FROM {{given}} WHERE claimed.id = given.id AND claimed.fence = given.fence"""

_HISTORY_COLUMNS = "id text, correlation text, message_id text, job_order text, outcome text, reason text"
_ADD_HISTORY = f"""
    INSERT INTO {history.name} (id, correlation, message_id, job_order, outcome, reason, scope, at)
    SELECT given.*, :scope, :now FROM {{given}}"""

"""A claim is the sole right to POST for a correlation. It is a lease, held until the verdict is recorded."""

import itertools
import math
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from sqlalchemy import Connection, exists, select, update

from bridge.drain.domain.correlation import (
    CorrelationRow,
    CorrelationState,
    as_known_before,
    back_off_verdict,
    known_verdict,
    verdict_without_a_post,
    with_earlier_key,
)
from bridge.drain.domain.request import Part, Request, pack_fields
from bridge.drain.domain.verdict import DENIALS, IN_FLIGHT, EarlierPosts, Outcome, Verdict
from bridge.drain.ledger.bulk_sql import Rows, execute_with_rows, query_with_rows
from bridge.drain.ledger.parts import add_parts, read_parts
from bridge.drain.ledger.schema import correlations, history
from bridge.drain.ledger.store import Ledger


@dataclass(slots=True)
class CorrelationClaim:
    request: Request
    fence: str
    peeked: bool
    past: EarlierPosts = EarlierPosts()  # noqa: RUF009
    made: Mapping[str, str] = field(default_factory=dict)  # the digests of its accepted parts, by name
    part: Part | None = None  # if this is the share of a claim that covers one part


# Called in the transaction that records final verdicts, which are those that complete or dead-letter.
Listener = Callable[[Connection, Sequence[tuple[Request, Verdict]]], None]


class Claims:
    def __init__(self, ledger: Ledger, listener: Listener | None = None) -> None:
        self._ledger, self._listener = ledger, listener
        self._first_claim_at = math.inf
        self._fences = itertools.count(secrets.randbits(63))

    async def claim(self, request: Request, *, peeked: bool = False) -> CorrelationClaim | Verdict:
        """Returns a claim, or a verdict if the ledger already decides the request without a POST."""
        wanted = CorrelationClaim(request, f"{next(self._fences):016x}", peeked)
        return await self._ledger.write_grouped(self._claim_all, wanted)

    async def record(self, claim: CorrelationClaim, verdict: Verdict) -> bool:
        """Records the verdict and ends the claim. False if the claim had lapsed and another replaced it."""
        if claim.part:
            accepted = (claim.request.id, claim.part, verdict)
            return not verdict.completes or await self._ledger.write_grouped(add_parts, accepted)
        return await self._ledger.write_grouped(self._record_all, (claim, verdict))

    async def renew(self, claims: Collection[CorrelationClaim]) -> None:
        def extend(connection: Connection) -> None:
            read_rows(connection, ids := [claim.request.id for claim in claims])
            until = self._ledger.now() + self._ledger.timings.claim_lease
            ours = correlations.c.id.in_(ids) & correlations.c.fence.in_([claim.fence for claim in claims])
            unrecorded = correlations.c.state == CorrelationState.CLAIMED
            connection.execute(update(correlations).where(ours, unrecorded).values(lease_until=until))

        await self._ledger.write(extend)

    def _claim_all(
        self, connection: Connection, wanted: list[CorrelationClaim]
    ) -> Sequence[CorrelationClaim | Verdict]:
        now, wanted = self._ledger.now(), _as_known_before(connection, self._ledger.scope, wanted)
        self._first_claim_at = min(self._first_claim_at, now)
        firsts = {claim.request.id: claim for claim in reversed(wanted) if claim.request.postable}
        if self._write_claims(connection, firsts.values(), now, _IF_NEW) == len(wanted):
            return wanted

        rows = read_rows(connection, {claim.request.id for claim in wanted})
        answers: list[CorrelationClaim | Verdict] = []
        retaken: list[CorrelationClaim] = []
        for claim in wanted:
            request, row = claim.request, rows.get(claim.request.id)
            if row and _was_a_duplicate(connection, row, request):
                answers.append(Verdict(Outcome.DUPLICATE, job_id=row.job_id))
            elif not request.postable:
                answers.append(verdict_without_a_post(row, request, now))
            elif row is None:  # it was pruned just now, or an earlier request in this loop claimed it
                answers.append(IN_FLIGHT)
            elif row.fence == claim.fence:
                answers.append(claim)
            elif verdict := known_verdict(row, request, now):
                answers.append(verdict)
            else:
                earlier = earlier_posts(connection, self._ledger.scope, row, request)
                if verdict := self._inherited_back_off(claim, row, earlier, now):
                    answers.append(verdict)
                    continue
                del rows[request.id]
                parts = read_parts(connection, [row.id])[row.id] if row.split else ()
                request, made = with_earlier_key(row, request), {each.name: each.digest for each in parts}
                retaken.append(replace(claim, request=request, past=earlier, made=made))
                answers.append(retaken[-1])
        self._write_claims(connection, retaken, now, _REPLACING)
        judged = zip(wanted, answers, strict=True)
        decided = [(c, v) for c, v in judged if isinstance(v, Verdict) and not c.peeked]
        self._add_history(connection, decided, now)
        return answers

    def _inherited_back_off(
        self, claim: CorrelationClaim, row: CorrelationRow, past: EarlierPosts, now: float
    ) -> Verdict | None:
        """Only for failures from before our start: later ones have a hold, which may rightly end early."""
        if claim.peeked or row.updated_at >= self._first_claim_at:
            return None
        return back_off_verdict(row, claim.request, past, now, self._ledger.timings)

    def _write_claims(
        self, connection: Connection, claims: Collection[CorrelationClaim], now: float, on_conflict: str
    ) -> int:
        rows = list(map(_as_row, claims))
        until = now + self._ledger.timings.claim_lease
        values = {"scope": self._ledger.scope, "now": now, "lease_until": until}
        # Sorted, so that replicas take their row locks in one order.
        return execute_with_rows(connection, _CLAIM + on_conflict, _CLAIM_COLUMNS, sorted(rows), values)

    def _record_all(
        self, connection: Connection, ended: list[tuple[CorrelationClaim, Verdict]]
    ) -> list[bool]:
        now = self._ledger.now()
        rows = [
            (
                c.request.id,
                c.fence,
                _state_after(c, v),
                v.status,
                v.job_id,
                pack_fields(c.request.header_fields),
                now + v.retry_after if v.retry_after else 0.0,
                c.past.tries + (v.outcome is not Outcome.WITHHELD),
            )
            for c, v in ended
        ]
        kept = [True] * len(ended)
        if execute_with_rows(connection, _RECORD, _RECORD_COLUMNS, rows, {"now": now}) < len(ended):
            fences = {row.fence for row in read_rows(connection, [c.request.id for c, _ in ended]).values()}
            kept = [claim.fence in fences for claim, _ in ended]
        self._add_history(connection, [each for each, held in zip(ended, kept, strict=True) if held], now)
        return kept

    def _add_history(
        self, connection: Connection, judged: list[tuple[CorrelationClaim, Verdict]], now: float
    ) -> None:
        rows = [
            (r.id, r.correlation, r.dedupe_id, r.message_id, r.order, r.type, v.outcome, v.reason)
            for r, v in ((claim.request, verdict) for claim, verdict in judged)
            if v.outcome not in (Outcome.ACCEPTED, Outcome.IN_FLIGHT, Outcome.WITHHELD)
        ]
        values = {"scope": self._ledger.scope, "now": now}
        execute_with_rows(connection, _ADD_HISTORY, _HISTORY_COLUMNS, rows, values)
        # The rejection of a peeked message is not final: it is POSTed again when it is received.
        final = [(c.request, v) for c, v in judged if v.completes or (v.dead_letters and not c.peeked)]
        if self._listener and final:
            self._listener(connection, final)


def _as_known_before(
    connection: Connection, scope: str, wanted: list[CorrelationClaim]
) -> list[CorrelationClaim]:
    """An edit of the route can change a message's dedupe id, which must not give it a second job."""
    requests = [claim.request for claim in wanted]
    given = [(n, r.id, r.order, *r.other_ids) for n, r in enumerate(requests)]  # a short row ends in nulls
    found: Rows = query_with_rows(connection, _OTHER_ROWS, _OTHER_ROWS_COLUMNS, given, {"scope": scope}).all()
    if not found:
        return wanted
    rows, known = read_rows(connection, {other for _, other, _ in found}, lock=False), list(wanted)
    for n, other, was_duplicate in found:
        row = rows.get(other) if other != requests[n].instead_of else None
        if row and row.may_have_job and (was_duplicate or row.is_of_same_message(requests[n])):
            known[n] = replace(wanted[n], request=as_known_before(row, requests[n]))
    return known


def _was_a_duplicate(connection: Connection, row: CorrelationRow, request: Request) -> bool:
    """Recognises a redelivered duplicate that the route's present settings would tell from the original."""
    if row.state != CorrelationState.ACCEPTED or row.matches(request):
        return False
    same = (history.c.id == request.id) & (history.c.job_order == request.order)
    return bool(connection.scalar(select(exists().where(same, history.c.outcome == Outcome.DUPLICATE))))


def earlier_posts(connection: Connection, scope: str, row: CorrelationRow, request: Request) -> EarlierPosts:
    if not row.matches(request):
        return EarlierPosts()
    later = (correlations.c.scope == scope) & (correlations.c.updated_at > row.updated_at)
    accepted_since = exists().where(later, correlations.c.state == CorrelationState.ACCEPTED)
    outlived = bool(connection.scalar(select(accepted_since)))
    by_twin, other_body = row.job_order != request.order, row.fingerprint != request.fingerprint
    denials = 0 if by_twin else row.denials + (outlived and row.status in DENIALS)
    return EarlierPosts(row.may_have_job, row.tries, denials, outlived, by_twin, other_body)


def read_rows(
    connection: Connection, ids: Collection[str], *, lock: bool = True
) -> dict[str, CorrelationRow]:
    """Locks the rows in the order of their ids, so that replicas cannot deadlock."""
    columns = [correlations.c[field.name] for field in fields(CorrelationRow)]
    query = select(*columns).where(correlations.c.id.in_(list(ids)))
    rows = connection.execute(query.order_by(correlations.c.id).with_for_update() if lock else query)
    return {row.id: CorrelationRow(*row) for row in rows}


def _as_row(claim: CorrelationClaim) -> tuple[str | int | None, ...]:
    request, past = claim.request, claim.past
    message_id = None if request.message_id == request.correlation else request.message_id or ""
    known = (request.id, request.correlation, request.fingerprint, claim.fence, message_id, request.order)
    return (
        *known,
        past.tries + 1,
        past.denials,
        request.properties_digest,
        request.digest,
        request.dedupe_id,
        request.parts is not None or None,
        request.type,
        request.kind,
    )


def _state_after(claim: CorrelationClaim, verdict: Verdict) -> CorrelationState:
    if verdict.completes:
        return CorrelationState.ACCEPTED
    if verdict.dead_letters:  # the rejection of one body says nothing of what became of another
        earlier_job = verdict.unknown or (claim.past.unknown and claim.past.other_body)
        return CorrelationState.UNKNOWN if earlier_job else CorrelationState.REJECTED
    unknown = verdict.unknown or (claim.past.unknown and verdict.outcome is Outcome.WITHHELD)
    return CorrelationState.UNKNOWN if unknown else CorrelationState.UNTAKEN


_OTHER_ROWS_COLUMNS = "place integer, id text, job_order text, other_id text, third_id text"
# Finds rows under another id: by the default ids, by the message's order, and where it was a duplicate.
# SQLite keeps the order of a CROSS JOIN, so each given row costs a few look-ups in an index.
# PostgreSQL is shown no constant and no index by scope. Where its statistics lack this scope, it would
# expect few rows, and read them all.
_SAME_ORDER = "(other.job_order, other.scope || '') = (wanted.job_order, own_scope) AND other.id <> wanted.id"
_OTHER_ROWS = f"""
    WITH wanted AS MATERIALIZED (
        SELECT *, CAST(:scope AS text) AS own_scope, 'duplicate' AS sought FROM {{given}})
    SELECT place, other.id, false FROM wanted CROSS JOIN {correlations.name} AS other
    WHERE other.id IN (other_id, third_id)
    UNION ALL
    SELECT place, other.id, false FROM wanted CROSS JOIN {correlations.name} AS other WHERE {_SAME_ORDER}
    UNION ALL
    SELECT place, other.id, true FROM wanted CROSS JOIN {history.name} AS other
    WHERE {_SAME_ORDER} AND outcome = sought"""

_CLAIM_COLUMNS = (
    "id text, correlation text, fingerprint text, fence text, message_id text, job_order text, "
    "tries integer, denials integer, subject text, digest text, dedupe_id text, split boolean, "
    "type text, kind text"
)
_CLAIM = f"""
    INSERT INTO {correlations.name}
        (id, correlation, fingerprint, fence, message_id, job_order, tries, denials, subject, digest,
         dedupe_id, split, type, kind, scope, state, lease_until, updated_at)
    SELECT given.*, :scope, 'claimed', :lease_until, :now FROM {{given}} WHERE true
    ON CONFLICT (id) """
_IF_NEW = "DO NOTHING"
_REPLACING = """DO UPDATE SET
    fingerprint = excluded.fingerprint, fence = excluded.fence, message_id = excluded.message_id,
    job_order = excluded.job_order, tries = excluded.tries, denials = excluded.denials, state = 'claimed',
    subject = excluded.subject, status = NULL, lease_until = excluded.lease_until,
    updated_at = excluded.updated_at, digest = excluded.digest, correlation = excluded.correlation,
    dedupe_id = excluded.dedupe_id, split = excluded.split, type = excluded.type, kind = excluded.kind"""

_RECORD_COLUMNS = (
    "id text, fence text, state text, status integer, job_id text, header_fields text, "
    "lease_until float, tries integer"
)
_RECORD = f"""
    UPDATE {correlations.name} AS claimed
    SET state = given.state, status = given.status, job_id = given.job_id, updated_at = :now,
        header_fields = given.header_fields, lease_until = given.lease_until, tries = given.tries
    FROM {{given}} WHERE claimed.id = given.id AND claimed.fence = given.fence"""

_HISTORY_COLUMNS = (
    "id text, correlation text, dedupe_id text, message_id text, job_order text, type text, "
    "outcome text, reason text"
)
_ADD_HISTORY = f"""
    INSERT INTO {history.name}
        (id, correlation, dedupe_id, message_id, job_order, type, outcome, reason, scope, at)
    SELECT given.*, :scope, :now FROM {{given}}"""

"""The work calls that share a transaction: every report first, then the claims."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from bridge.jobs.wire import Status, WorkRequest
from bridge.queue import attempts
from bridge.queue.claims import Claim
from bridge.queue.policies import rate_limit
from bridge.queue.reading import View
from bridge.queue.settling import settle
from bridge.queue.storage.transaction import Transaction


@dataclass(slots=True)
class Claimed:
    """What one call has claimed. It is noted before the commit, since a commit's outcome can be unknown."""

    worker: str
    jobs: list[tuple[str, float]] = field(default_factory=list)  # each job's id and `started_at`
    abandoned: bool = False  # nobody waits for the answer, so nothing more is claimed


@dataclass(slots=True)
class WorkCall:
    request: WorkRequest
    claimed: Claimed
    reports: Sequence[attempts.Report] = ()


@dataclass(slots=True)
class WorkAnswer:
    lost: list[str]
    jobs: list[View] = field(default_factory=list)
    next_offer_in: float = math.inf  # when a rate limit may let a job go


def work(tx: Transaction, calls: Sequence[WorkCall]) -> list[WorkAnswer]:
    answers = [WorkAnswer(lost) for lost in attempts.record(tx, [call.reports for call in calls])]
    claims = [
        (call, answer)
        for call, answer in zip(calls, answers, strict=True)
        if call.request.claim and not call.claimed.abandoned
    ]
    if not claims:
        return answers
    settle(tx)
    tx.before_reading(Status.READY)
    tx.rates.flush()
    rate_limit.offer(tx)
    exhausted = []  # idle workers wake together, and mostly want the same
    for call, answer in claims:
        request = call.request
        if (request.queues, request.kinds, request.suspects) not in exhausted:
            claim = Claim(tx, request)
            claim.fill()
            answer.jobs = claim.jobs
            call.claimed.jobs += claim.started
            if not claim.full:
                exhausted.append((request.queues, request.kinds, claim.suspects_left))
    if waiting := [answer for call, answer in claims if call.request.wait and not answer.jobs]:
        next_offer_in = rate_limit.next_offer_in(tx)
        for answer in waiting:
            answer.next_offer_in = next_offer_in
    return answers

"""Runs workers' calls in one transaction: it records every report first, and then makes the claims."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from bridge.jobs.work import WorkRequest
from bridge.queue.domain import attempts, rates
from bridge.queue.domain.claims import Claimed, JobClaimer
from bridge.queue.domain.consequences import prepare_for_claims
from bridge.queue.domain.reports import AttemptReport
from bridge.queue.storage.reading import View
from bridge.queue.storage.records import Wanted
from bridge.queue.storage.transaction import Transaction


@dataclass(slots=True)
class WorkCall:
    request: WorkRequest
    claimed: Claimed
    reports: Sequence[AttemptReport] = ()


@dataclass(slots=True)
class WorkAnswer:
    lost: list[str]
    jobs: list[View] = field(default_factory=list)
    next_offer_in: float = math.inf  # seconds until a rate limit may let a job start


def work(tx: Transaction, calls: Sequence[WorkCall]) -> list[WorkAnswer]:
    answers = [WorkAnswer(lost) for lost in attempts.record(tx, [call.reports for call in calls])]
    claims = [
        (call, answer)
        for call, answer in zip(calls, answers, strict=True)
        if call.request.claim and not call.claimed.abandoned
    ]
    if not claims:
        return answers
    prepare_for_claims(tx)
    exhausted = set()  # idle workers arrive together, and want the same jobs
    for call, answer in claims:
        wanted = Wanted.of(call.request.queues, call.request.kinds, call.request.suspects)
        if wanted not in exhausted:
            claim = JobClaimer(tx, call.request, call.claimed)
            claim.fill()
            answer.jobs = claim.jobs
            if not claim.full:
                exhausted.add(wanted._replace(suspects=claim.suspects_left))
    if waiting := [answer for call, answer in claims if call.request.wait and not answer.jobs]:
        next_offer_in = rates.next_offer_in(tx)
        for answer in waiting:
            answer.next_offer_in = next_offer_in
    return answers

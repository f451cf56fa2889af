"""Holds the evidence of a run against what was sent. Each check yields the promises that were broken."""

import json
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.soak.evidence import first_starts
from tests.soak.jobs import FAILING, GROUPS, LIMITS, PUBLISHED_PER_JOB, RATE, STEP
from tests.soak.system import WORKER_LEASE
from tests.soak.traffic import CONFLICT, STEADY_ENTITIES


def audit(sent, evidence):
    """The problems that each check found."""
    run = _Run(sent, evidence)
    return {name: list(check(run)) for name, check in _CHECKS.items()}


def _grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


class _Run:
    def __init__(self, sent, evidence):
        self.sent, self.evidence = sent, evidence
        self.kinds = {job.id: job.kind for job in evidence.jobs}
        self.messages = _grouped((message.correlation, message) for message in sent)
        correlations = {message.request: message.correlation for message in sent}
        self.jobs = _grouped(
            (correlations.get(request), job) for job in evidence.jobs for request in job.requests
        )

    def due_dead_letters(self, correlation):
        """Either of two rivals may have come first."""
        taken = {request for job in self.jobs[correlation] for request in job.requests}
        return [
            message
            for message in self.messages[correlation]
            if message.reason and message.request not in taken
        ]


def _one_job_each(run):
    if strays := run.jobs.get(None):
        yield f"{len(strays)} jobs come from no message"
    for correlation, messages in run.messages.items():
        ids, noted = [job.id for job in run.jobs[correlation]], run.evidence.ledger.get(correlation)
        if messages[0].items:
            continue
        if len(ids) != bool(messages[0].request):
            yield f"{correlation} has {len(ids)} jobs"
        elif noted != next(iter(ids), None):
            yield f"{correlation} has the jobs {ids}, but the ledger says {noted}"


def _one_job_for_each_item(run):
    keys = {each.job_id: each.key for each in run.evidence.attempts}
    for correlation, (message, *_) in run.messages.items():
        made = Counter(keys.get(job.id) for job in run.jobs[correlation])
        if message.items and made != Counter(message.items):
            yield f"{correlation} has jobs for {list(made.elements())}, and not for {message.items}"


def _published_once(run):
    """A message may be sent again, but only under its id. Its first appearance gives the order."""
    firsts = _grouped((job_id, number) for _, job_id, number in dict.fromkeys(run.evidence.published))
    for job in run.evidence.jobs:
        due = list(range(PUBLISHED_PER_JOB)) if job.kind == "publishing" else []
        if (numbers := firsts.pop(job.id, [])) != due:
            yield f"{job.id} published {numbers}, and not {due}"
    yield from (f"{job_id} published, and is no job" for job_id in firsts)


def _orders_waited(run):
    """The attempt that recorded the step must be the last one that ran it."""
    paid = {message.pays for message in run.sent}
    ran = _grouped((each.job_id, each) for each in run.evidence.attempts)
    for job in run.evidence.jobs:
        if job.kind == "ordering" and ran[job.id]:
            last, [request] = max((each.number for each in ran[job.id + STEP]), default=None), job.requests
            due = [last, 10 * ran[job.id][0].key, request if request in paid else None, False]
            if json.loads(job.result or "null") != due:
                yield f"the order {request} ended with {job.result}, and not {due}"


def _dead_letters(run):
    due = Counter((each.message_id, each.reason) for c in run.messages for each in run.due_dead_letters(c))
    found = Counter(run.evidence.dead_letters)
    yield from (f"{message} should be a dead letter, as {reason}" for message, reason in due - found)
    yield from (f"{message} should not be a dead letter, as {reason}" for message, reason in found - due)


def _jobs_ran(run):
    attempts = _grouped(((each.job_id, each.number), each) for each in run.evidence.attempts)
    yield from (
        f"attempt {n} of {job} ran {len(runs)} times" for (job, n), runs in attempts.items() if runs[1:]
    )
    for job in run.evidence.jobs:
        if job.status != ("failed" if job.kind in FAILING else "succeeded"):
            yield f"{job.id} ({job.kind}) is {job.status}"
        elif job.kind not in FAILING and not any(each.ended for each in attempts[job.id, job.attempt]):
            yield f"{job.id} is {job.status}, but its last attempt never ran to its end"


def _leases(run):
    for (job_id, number), lapse in run.evidence.lapses.items():
        if lapse.at - lapse.claimed_at < WORKER_LEASE - 0.001:
            yield f"the lease of attempt {number} of {job_id} lapsed early"


def _concurrency_limits(run):
    """By its own notes, an attempt counts for as long as its code ran, whatever became of its lease."""
    changes = [
        ((GROUPS[run.kinds[each.job_id]], each.key), (at, step, each.job_id))
        for each in run.evidence.attempts
        if run.kinds.get(each.job_id) in GROUPS
        for at, step in ((each.began, 1), (each.last_alive + 1e-6, -1))
    ]
    for (group, key), steps in _grouped(changes).items():
        running = 0
        for at, step, job_id in sorted(steps):
            running += step
            if step > 0 and running > LIMITS[group]:
                yield f"{job_id} made {running} attempts run at once on {group} key {key}, at {at:.3f}"


def _rate_limits(run):
    starts = sorted(
        each.claimed_at for each in run.evidence.attempts if run.kinds.get(each.job_id) == "paced"
    )
    for first, last in zip(starts, starts[RATE.limit :], strict=False):
        if last - first < RATE.per - 0.001:
            yield f"{RATE.limit + 1} paced jobs started within {last - first:.3f} s, at {last:.3f}"


class _BriefEvent(NamedTuple):
    event_id: str
    status: str
    detail: str
    digest: int  # of every field


def _in_brief(event):
    detail = event["job_id"] or event["error_code"]
    return _BriefEvent(event["event_id"], sys.intern(event["status"]), detail, hash(tuple(event.items())))


def _events(run):
    """An event may be repeated, so its first appearance gives the order."""
    published = _grouped((event["correlation_id"], _in_brief(event)) for event in run.evidence.events)
    yield from (f"{correlation} has events and no message" for correlation in published.keys() - run.messages)
    for correlation, messages in run.messages.items():
        events, not_ignored = published.pop(correlation, []), [m for m in messages if m.request or m.reason]
        first = list({event.event_id: event for event in events}.values())
        told = [(event.status, event.detail) for event in first]
        jobs = [job._replace(id=None) if messages[0].items else job for job in run.jobs[correlation][:1]]
        due = [(status, job.id) for job in jobs for status in ("accepted", job.status)]
        due += [("accepted", None), ("succeeded", None)] if messages[0].pays else []
        due += [
            ("conflict" if each.reason == CONFLICT else "failed", each.reason)
            for each in run.due_dead_letters(correlation)
        ]
        if sorted(told, key=lambda each: each[0] == "conflict") != due:
            yield f"{correlation} was told {told}, and not {due}"
        elif any(event not in first for event in events):
            yield f"{correlation} has different events under one event_id"
        elif len(events) < len(not_ignored) + len(run.jobs[correlation][:1]):
            yield f"{correlation} has a duplicate that got no event"


def _session_order(run):
    """A request may be POSTed again, so the making of its job gives the order."""
    created_at = {request: job.created_at for job in run.evidence.jobs for request in job.requests}
    sessions = _grouped((each.session, each.request) for each in run.sent if each.session)
    for session, requests in sessions.items():
        in_order = [request for request in dict.fromkeys(requests) if request in created_at]
        for earlier, later in pairwise(in_order):
            if created_at[later] < created_at[earlier]:
                yield f"{later} overtook {earlier} in the session {session}"


def _healthy_traffic_moved(run):
    starts = first_starts(run.evidence.jobs, run.evidence.attempts)
    for episode in run.evidence.episodes:
        for request, sent_at in episode.sent_at.items():
            if request not in starts or starts[request] > episode.ended_at:
                yield f"while {episode.fault}, the job of {request} never started"
            elif (wait := starts[request] - sent_at) > episode.limit:
                yield f"while {episode.fault}, {request} waited {wait:.1f} s, which is over {episode.limit} s"


def _partial_faults_struck(run):
    """Otherwise the check of healthy traffic would prove nothing."""
    for episode in run.evidence.episodes:
        if not episode.hits:
            yield f"while {episode.fault}, no call was spoiled"
        used = {message.entity for message in run.sent if message.request in episode.sent_at}
        yield from (
            f"while {episode.fault}, {entity} had no healthy traffic"
            for entity in STEADY_ENTITIES
            if entity not in used
        )


def _nothing_stuck(run):
    return (f"{count} {what}" for what, count in run.evidence.leftovers.items())


_CHECKS = {
    "every good correlation has exactly one job": _one_job_each,
    "every split message has exactly one job for each item": _one_job_for_each_item,
    "every published message has one id, and each job's came in order": _published_once,
    "every order that waited has the right outcome, and no recorded step ran again": _orders_waited,
    "the dead letters are the bad messages, each with its reason": _dead_letters,
    "every healthy job succeeded, every other failed, and no attempt ran twice": _jobs_ran,
    "no lease lapsed early": _leases,
    "no more attempts ran at once than a concurrency limit allows": _concurrency_limits,
    "the rate limit held": _rate_limits,
    "every request was told its events, in order": _events,
    "every session's jobs were made in its order": _session_order,
    "healthy traffic kept moving through each partial fault": _healthy_traffic_moved,
    "each partial fault struck, beside healthy traffic on both routes": _partial_faults_struck,
    "nothing is stuck": _nothing_stuck,
}

"""What a run left behind, read from the bus, the databases and the jobs' own notes."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.benchmarks import sql
from tests.soak.system import EVENTS
from tests.soak.traffic import ENTITIES

_LEFT_IN_THE_QUEUE = {
    "jobs that have not ended": "queue_jobs WHERE ended_at IS NULL",
    "concurrency keys in use": "queue_slots",
    "statuses that are miscounted": """(SELECT status FROM (
        SELECT status, count FROM queue_counts UNION ALL SELECT status, -1 FROM queue_jobs) AS both_counts
        GROUP BY status HAVING sum(count) <> 0) AS miscounted""",
}
_LEFT_IN_THE_LEDGER = {
    "job endings awaited": "bridge_watches",
    "events unpublished": "bridge_events WHERE published_at IS NULL",
}


class Job(NamedTuple):
    id: str
    kind: str
    status: str
    attempt: int
    requests: list[str]  # several if it collected calls
    created_at: float


class Attempt(NamedTuple):
    job_id: str
    number: int
    key: int
    claimed_at: float
    began: float
    last_alive: float
    ended: bool  # false if its process was killed


class Lapse(NamedTuple):
    claimed_at: float
    at: float


class Episode(NamedTuple):
    """One partial fault, with no other fault beside it."""

    fault: str
    limit: float  # seconds from sending a healthy message to the start of its job
    hits: int  # calls that the fault spoiled
    sent_at: dict[str, float]  # for each healthy request
    ended_at: float


@dataclass
class Evidence:
    leftovers: dict[str, int] = field(default_factory=dict)
    dead_letters: list[tuple[str, str]] = field(default_factory=list)  # message id and reason
    ledger: dict[str, str] = field(default_factory=dict)  # the job id of each accepted correlation
    jobs: list[Job] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    lapses: dict[tuple[str, int], Lapse] = field(default_factory=dict)  # by job id and attempt
    events: list[dict] = field(default_factory=list)  # as published
    episodes: list[Episode] = field(default_factory=list)


def leftovers(system):
    """In the order in which work flows, so that none can slip past between two readings."""
    counts = {"messages on the bus": system.bus_count("active")}
    for url, tables in ((system.queue_url, _LEFT_IN_THE_QUEUE), (system.ledger_url, _LEFT_IN_THE_LEDGER)):
        counts |= {name: sql.rows(url, f"SELECT count(*) FROM {rows}")[0][0] for name, rows in tables.items()}
    return {name: count for name, count in counts.items() if count}


def gather(system, episodes):
    accepted = "SELECT correlation, job_id FROM bridge_correlations WHERE state = 'accepted'"
    lapses = """SELECT job.id, error.attempt, error.started_at, error.ended_at
        FROM queue_errors error JOIN queue_jobs job USING (seq) WHERE error.error LIKE '%lease lapsed%'"""
    return Evidence(
        leftovers(system),
        [
            (message.message_id, message.dead_letter_reason)
            for entity in ENTITIES
            for message in system.bus.dead(entity)
        ],
        dict(sql.rows(system.ledger_url, accepted)),
        read_jobs(system),
        read_attempts(system),
        {(job, number): Lapse(*times) for job, number, *times in sql.rows(system.queue_url, lapses)},
        [json.loads(b"".join(message.body)) for message in system.bus.active(EVENTS)],
        episodes,
    )


def read_jobs(system):
    jobs = "SELECT id, kind, status, attempt, args || coalesce(later_calls, ''), created_at FROM queue_jobs"
    return [
        Job(*fields, [args["request"] for args in json.loads(f"[{calls}]")], created_at)
        for *fields, calls, created_at in sql.rows(system.queue_url, jobs)
    ]


def read_attempts(system):
    return [attempt for journal in system.journals() for attempt in _attempts_in(journal)]


def first_starts(jobs, attempts):
    """When the job of each request first ran, if it has."""
    began = {each.job_id: each.began for each in sorted(attempts, key=lambda each: -each.began)}
    return {request: began[job.id] for job in jobs if job.id in began for request in job.requests}


def _attempts_in(journal):
    notes = [
        json.loads(line) for line in journal.read_text().splitlines(keepends=True) if line.endswith("\n")
    ]
    last = {(job, number): (at, moment == "ended") for job, number, *_, moment, at in notes}
    return [
        Attempt(job, number, key, claimed_at, at, *last[job, number])
        for job, number, key, claimed_at, moment, at in notes
        if moment == "began"
    ]

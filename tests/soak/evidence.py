"""What a run left behind, read from the bus, the databases and the jobs' own notes."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from bridge import exact_json
from tests.benchmarks import sql
from tests.soak.system import PUBLISHED
from tests.soak.traffic import ENTITIES

_LEFT_IN_THE_QUEUE = {
    "jobs that have not ended": "queue_jobs WHERE ended_at IS NULL",
    "waits": "queue_waits",
    "orders without exactly one child": """queue_requests job WHERE kind = 'ordering'
        AND (SELECT count(*) FROM queue_requests WHERE parent_id = job.id) <> 1""",
    "concurrency keys in use": "queue_slots",
    "statuses that are miscounted": """(SELECT status FROM (
        SELECT status, count FROM queue_counts UNION ALL SELECT status, -1 FROM queue_jobs) AS both_counts
        GROUP BY status HAVING sum(count) <> 0) AS miscounted""",
}
_OPEN_JOBS = """SELECT coalesce(sum(count), 0) FROM queue_counts
    WHERE status NOT IN ('succeeded', 'failed', 'cancelled', 'discarded')"""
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
    result: str | None = None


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
    events: Iterable[dict] = ()  # as published; they can be read only once
    episodes: list[Episode] = field(default_factory=list)
    published: list[tuple[str, str, int]] = field(default_factory=list)  # message id, job id and number


def backlog(system):
    """The work under way. Its cost does not grow with the work that is done."""
    counts = {
        "messages on the bus": system.bus_count("active"),
        "open jobs": int(sql.rows(system.queue_url, _OPEN_JOBS)[0][0]),
    }
    return _not_zero(counts | _counts(system.ledger_url, _LEFT_IN_THE_LEDGER))


def leftovers(system):
    """In the order in which work flows, so that none can slip past between two readings."""
    counts = {"messages on the bus": system.bus_count("active")}
    counts |= _counts(system.queue_url, _LEFT_IN_THE_QUEUE)
    return _not_zero(counts | _counts(system.ledger_url, _LEFT_IN_THE_LEDGER))


def _counts(url, tables):
    with sql.connect(url) as connection:
        return {
            name: connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
            for name, rows in tables.items()
        }


def _not_zero(counts):
    return {name: count for name, count in counts.items() if count}


def gather(system, episodes):
    accepted = "SELECT correlation, job_id FROM bridge_correlations WHERE state = 'accepted'"
    lapses = """SELECT job.id, error.attempt, error.started_at, error.ended_at
        FROM queue_errors error JOIN queue_jobs job USING (seq) WHERE error.error LIKE '%lease lapsed%'"""
    system.collect_events()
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
        _json_lines(system.events_file),
        episodes,
        [(each.message_id, *exact_json.loads(b"".join(each.body))) for each in system.bus.active(PUBLISHED)],
    )


def read_jobs(system):
    jobs = """SELECT id, kind, status, attempt, args || coalesce(later_calls, ''), created_at, result
        FROM queue_jobs WHERE kind NOT IN ('flood', 'priced') AND queue <> 'sbridge.messages'"""
    return [
        Job(job_id, sys.intern(kind), sys.intern(status), attempt, _requests_in(calls), *rest)
        for job_id, kind, status, attempt, calls, *rest in sql.rows(system.queue_url, jobs)
    ]


def read_attempts(system):
    return [attempt for journal in system.journals() for attempt in _attempts_in(journal)]


def first_starts(jobs, attempts):
    """When the job of each request first ran, if it has."""
    began = {each.job_id: each.began for each in sorted(attempts, key=lambda each: -each.began)}
    return {request: began[job.id] for job in jobs if job.id in began for request in job.requests}


def _requests_in(calls):
    return [args["request"] for args in exact_json.loads(f"[{calls}]")]


def _json_lines(path):
    """A process that was killed may have left half a line."""
    with path.open("rb") as lines:
        yield from (exact_json.loads(line) for line in lines if line.endswith(b"\n"))


def _attempts_in(journal):
    attempts, places = [], {}
    for job, number, key, claimed_at, moment, at in _json_lines(journal):
        if moment == "began":
            places[job, number] = len(attempts)
            attempts.append(Attempt(job, number, key, claimed_at, at, at, ended=False))
        else:
            place = places[job, number]
            attempts[place] = attempts[place]._replace(last_alive=at, ended=moment == "ended")
    return attempts

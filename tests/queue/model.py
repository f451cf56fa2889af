"""The queue's promises as plainly as they can be written: lists, searched from end to end."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

PENDING = ("scheduled", "blocked", "ready")
LIMITS = ("concurrency", "rate_limit")
COMPLETED, FAILED = ("succeeded", "discarded"), ("failed", "cancelled")


@dataclass(eq=False)
class Job:
    request: dict
    number: int
    created: float
    due: float
    args: dict
    calls: list
    id: str | None = None
    status: str = "new"
    attempt: int = 0
    failures: int = 0
    submitted: int = 0
    arrival: int = 0  # when it last became ready or blocked
    expires: float = math.inf
    suspicion: str | None = None
    crashes: int = 0  # while it was a suspect
    lapsed: list = field(default_factory=list)  # attempts whose workers have not reported since
    interruptions: int = 0
    progress: float | None = None
    fresh: bool = True
    takes_calls: bool = False
    cancelling: bool = False
    declared: dict | None = None

    def key(self, policy):
        return (self.request["kind"], self.request[policy]["key"]) if self.request[policy] else None

    @property
    def order(self):
        return self.request["job_order"] and [int(part) for part in self.request["job_order"].split("-")]

    @property
    def order_key(self):
        replaces = self.order and self.request["coalesce"] and self.request["coalesce"]["mode"] == "replace"
        return (self.key("coalesce"), self.request["batch_id"]) if replaces else None

    @property
    def ordered(self):
        return bool(self.request["concurrency"] and self.request["concurrency"]["ordered"])

    @property
    def holds_key(self):
        return self.status in ("ready", "running") or (self.ordered and self.status == "scheduled")

    @property
    def age(self):
        return self.request["priority"], self.number

    @property
    def place(self):
        if self.ordered and self.status == "blocked":
            return -math.inf, self.number
        return self.request["priority"], self.arrival


@dataclass(eq=False)
class Batch:
    id: str
    open: bool = True
    cancelled: bool = False
    members: list = field(default_factory=list)
    final: tuple | None = None

    @property
    def tally(self):
        counts = [sum(job.status in group for job in self.members) for group in (COMPLETED, FAILED)]
        return self.final or ("open" if self.open else "running", len(self.members) - sum(counts), *counts)


class Model:
    def __init__(self, clock):
        self.clock = clock
        self.jobs, self.batches, self.paused = [], {}, set()
        self.limits, self.rates, self.starts = {}, {}, defaultdict(list)
        self.started_orders, self.declared = {}, {}
        self._arrivals = itertools.count()

    def submit(self, request):
        """The job and the outcome, or None if the batch takes no more."""
        batch, now, policy = self.batches.get(request["batch_id"]), self.clock.now, request["coalesce"]
        if batch and (batch.final or batch.cancelled):
            return None
        job = Job(request, len(self.jobs), now, now + request["delay"], request["args"], [])
        job.submitted, job.expires = next(self._arrivals), now + (request["expires"] or math.inf)
        if request["concurrency"]:
            self.limits[job.key("concurrency")] = request["concurrency"]["limit"]
        if request["rate_limit"]:
            self.rates[job.key("rate_limit")] = request["rate_limit"]
        for holder in self.jobs:
            same = (
                holder.key("coalesce") == job.key("coalesce")
                and holder.request["batch_id"] == request["batch_id"]
            )
            if holder.takes_calls and same and not self._superseded(job):
                other_keys = any(job.key(name) not in (None, holder.key(name)) for name in LIMITS)
                if other_keys and policy["mode"] == "collect":
                    holder.takes_calls = False
                    continue
                replaces = policy["mode"] == "replace" and not (
                    job.order and holder.order and job.order < holder.order
                )
                if replaces:
                    holder.args, holder.request = (
                        job.args,
                        holder.request | {"job_order": request["job_order"] or holder.request["job_order"]},
                    )
                holder.expires = max(holder.expires, job.expires)
                if self._take_call(holder, request):
                    self._start_when_due(holder)
                if other_keys and replaces:
                    self._change_limits(holder, {name: request[name] for name in LIMITS if request[name]})
                return holder, "coalesced"
        self.jobs.append(job)
        if batch:
            batch.members.append(job)
        if policy:
            job.takes_calls = True
            self._take_call(job, request)
        return job, self._start_when_due(job)

    def claim(self, count, queues, lease):
        claimed = []
        while superseded := self._claim_into(claimed, count, queues, lease):
            for job in superseded:
                self._end(job, "discarded")
            self._unblock()
        return claimed

    def _claim_into(self, claimed, count, queues, lease):
        now, superseded = self.clock.now, []
        for job in sorted(self._having("ready"), key=lambda job: job.place):
            queue, key = job.request["queue"], job.key("rate_limit")
            if len(claimed) == count or queue in self.paused or queue not in queues:
                continue
            if job.suspicion == "lapse" and any(other.suspicion == "lapse" for other in claimed):
                continue
            if self._superseded(job):
                superseded.append(job)
                continue
            if key:
                if (
                    sum(at > now - self.rates[key]["per"] for at in self.starts[key])
                    >= self.rates[key]["limit"]
                ):
                    continue
                self.starts[key].append(now)
            job.status, job.attempt, job.due, job.takes_calls = "running", job.attempt + 1, now + lease, False
            job.progress, job.expires = None, math.inf
            claimed.append(job)
            if job.order_key:
                self.started_orders[job.order_key] = job.order
        return superseded

    def _superseded(self, job):
        return job.order_key in self.started_orders and job.order < self.started_orders[job.order_key]

    def report(self, job, news, retry_at=None):
        job.failures += news == "failed"
        if news == "lapsed" or (news == "crashed" and not job.cancelling):
            job.crashes += news == "crashed" and job.suspicion is not None
            job.lapsed += [job.attempt] * (news == "lapsed")
            job.interruptions += 1
            if len(job.lapsed) >= 2:
                job.suspicion = "lapse"
            elif news == "crashed":
                job.suspicion = "crash"
        given_up = job.crashes == 2 or len(job.lapsed) == 3 or job.interruptions == 10
        if news == "succeeded":
            self._end(job, "succeeded")
        elif job.cancelling:
            self._end(job, "cancelled")
        elif job.failures == job.request["max_attempts"] or given_up:
            self._end(job, "failed")
        else:
            self._retry(job, retry_at or self.clock.now)

    def report_late(self, job, attempt):
        job.lapsed = [each for each in job.lapsed if each != attempt]

    def cancel(self, job):
        if job.status == "running":
            job.cancelling = True
        elif job.status in PENDING:
            self._end(job, "cancelled")

    def retry_by_hand(self, job):
        key = job.key("concurrency")
        if key and not any(other.key("concurrency") == key for other in self._having(*PENDING, "running")):
            self.limits[key] = job.request["concurrency"]["limit"]
        job.failures, job.cancelling = 0, False
        job.suspicion, job.crashes, job.lapsed, job.interruptions = None, 0, [], 0
        self._retry(job, self.clock.now)

    def declare(self, kind, policy):
        """A deploy gives every job of the kind that may run again this concurrency limit, or none."""
        if policy == self.declared.get(kind):
            return
        self.declared[kind] = policy
        jobs = [job for job in self.jobs if job.request["kind"] == kind and job.status != "succeeded"]
        jobs = [job for job in jobs if job.declared != policy]
        for job in sorted(jobs, key=lambda job: (job.status != "running", job.age)):
            if policy:
                self.limits[kind, policy["key"]] = policy["limit"]
            job.declared = policy
            if job.request["concurrency"] != policy:
                self._change_limits(job, {"concurrency": policy})

    def tick(self):
        now = self.clock.now

        def timer(job):
            return job.due if job.status in ("scheduled", "running") else 0

        due = [
            job for job in self._having(*PENDING, "running") if 0 < timer(job) <= now or job.expires <= now
        ]
        for job in sorted(due, key=lambda job: (timer(job), job.age)):
            if job.expires <= now:
                self._end(job, "discarded")
            elif job.status == "running":
                self.report(job, "lapsed")
            elif job.status == "scheduled" and job.due <= now:
                self._fall_due(job)

    def settle(self):
        self._unblock()
        for batch in self.batches.values():
            status, pending, completed, failed = batch.tally
            if status == "running" and not pending:
                batch.final = ("failed" if failed or batch.cancelled else "succeeded", 0, completed, failed)

    def _having(self, *statuses):
        return [job for job in self.jobs if job.status in statuses]

    def _sharing(self, job):
        return [other for other in self.jobs if other.key("concurrency") == job.key("concurrency")]

    def _blocked_beside(self, job):
        return sum(other.status == "blocked" for other in self._sharing(job))

    def _has_room(self, job):
        return sum(other.holds_key for other in self._sharing(job)) < self.limits[job.key("concurrency")]

    def _unblock(self):
        admitted = []
        for job in sorted(self._having("blocked"), key=lambda job: job.place):
            if self._has_room(job):
                admitted.append((job.arrival, job))
                self._admit(job)
        for _, job in sorted(admitted):
            job.arrival = next(self._arrivals)

    def _admit(self, job):
        self._line_up(job, "scheduled" if job.ordered and job.due > self.clock.now else "ready")

    def _line_up(self, job, status):
        """A job with an ordered key waits for it in the place that its submit gave it."""
        job.status = status
        job.arrival = job.submitted if job.ordered and status == "blocked" else next(self._arrivals)

    def _take_call(self, job, request):
        """Returns whether the call postpones the job."""
        policy, now = request["coalesce"], self.clock.now
        if policy["mode"] == "collect":
            job.calls.append(request["args"])
            job.takes_calls = len(job.calls) < policy["max_calls"]
        due = min(now + policy["debounce"], job.created + policy["max_wait"])
        if later := due > max(job.due, now):
            job.due = due
        return later

    def _change_limits(self, job, limits):
        job.request = job.request | limits
        if job.ordered and job.status in PENDING:
            self._line_up(job, "blocked")
        elif job.status in ("ready", "blocked"):
            job.status = "scheduled"
            self._start_when_due(job)

    def _start_when_due(self, job):
        if job.due <= self.clock.now or self._superseded(job) or (job.ordered and not job.holds_key):
            return self._fall_due(job)
        job.status = "scheduled"
        return "created"

    def _fall_due(self, job):
        policy, fresh, job.fresh = job.request["concurrency"], job.fresh, False
        if self._superseded(job):
            self._end(job, "discarded")
            return "discarded"
        if policy and fresh and not job.holds_key:
            self._unblock()
        if not policy or job.holds_key or (self._has_room(job) and not self._blocked_beside(job)):
            self._admit(job)
        elif fresh and policy["on_conflict"] == "discard":
            self._end(job, "discarded")
            return "discarded"
        elif (
            fresh and policy["max_blocked"] is not None and self._blocked_beside(job) >= policy["max_blocked"]
        ):
            self._end(job, "discarded")
            return "dropped"
        else:
            self._line_up(job, "blocked")
        return "created"

    def _retry(self, job, due):
        job.due, job.fresh = due, False
        if not job.ordered:
            job.status = "scheduled"
        self._start_when_due(job)

    def _end(self, job, status):
        job.status, job.takes_calls, job.expires = status, False, math.inf


class TurnsModel:
    """The promise to tenants leaves the queue some freedom, so this judges each start and chooses none."""

    def __init__(self):
        self.lines = defaultdict(lambda: defaultdict(list))  # by priority and tenant, the ids of ready jobs
        self._passed_by = defaultdict(Counter)  # for the first job of a tenant, the others that have started
        self._cancelled = Counter()

    def line_up(self, job_id, priority, tenant):
        self.lines[priority][tenant].append(job_id)

    def cancel(self, job_id, priority, tenant):
        """The tenant's later jobs keep their turns."""
        line = self.lines[priority][tenant]
        for later in line[line.index(job_id) + 1 :]:
            self._cancelled[later] += 1 + self._cancelled[job_id]
        line.remove(job_id)

    def start(self, job_id, priority, tenant):
        assert not any(jobs for each, line in self.lines.items() if each < priority for jobs in line.values())
        assert self.lines[priority][tenant].pop(0) == job_id, "a tenant's jobs keep their order"
        for other, jobs in self.lines[priority].items():
            if jobs and other != tenant:
                self._passed_by[jobs[0]][tenant] += 1
                assert self._passed_by[jobs[0]][tenant] <= 2 + self._cancelled[jobs[0]]


@dataclass(eq=False)
class Waiter:
    id: str
    status: str = "ready"
    attempt: int = 0
    cancelling: bool = False
    steps: list = field(default_factory=list)  # the status and result of each that is over
    wait: dict | None = None  # its `signals`, `child` and `until`
    taken: set = field(default_factory=set)


class WaitsModel:
    def __init__(self, clock):
        self.clock, self.jobs, self.signals = clock, [], {}

    def signal(self, key, name):
        self.signals.setdefault(key, (name, self.clock.now))

    def look(self, job):
        """Ends the job's wait if it is over, and gives its status and result."""
        if outcome := self._outcome(job):
            job.steps.append(outcome)
            job.taken |= {outcome[1]["data"]} if outcome[1] else set()
            job.wait = None
        return outcome or ("waiting", None)

    def leave(self, job, status):
        if job.cancelling and status != "succeeded":
            status = "cancelled"
        job.status, job.cancelling = status, False
        if status == "cancelled" and job.wait and job.wait["child"]:
            self.cancel(job.wait["child"])

    def cancel(self, job):
        if job.status == "running":
            job.cancelling = True
        elif job.status in PENDING:
            self.leave(job, "cancelled")

    def settle(self):
        for job in self.jobs:
            if job.status == "scheduled" and self._outcome(job):
                job.status = "ready"

    def _outcome(self, job):
        wait = job.wait
        if child := wait["child"]:
            ended = {"succeeded": "succeeded", "failed": "failed", "cancelled": "failed"}.get(child.status)
            return ended and (ended, None)
        for key, (name, at) in self.signals.items():
            if name in wait["signals"] and key not in job.taken and at <= wait["until"]:
                return "succeeded", {"name": name, "data": key}
        if wait["until"] <= self.clock.now:
            return "timed_out" if wait["signals"] else "succeeded", None
        return None

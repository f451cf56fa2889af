"""The queue's promises as plainly as they can be written: lists, searched from end to end."""

from collections import defaultdict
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
    status: str = "scheduled"
    attempt: int = 0
    failures: int = 0
    suspect: bool = False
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
    def place(self):
        return self.request["priority"], self.number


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

    def submit(self, request):
        """The job and the outcome, or None if the batch takes no more."""
        batch, now, policy = self.batches.get(request["batch_id"]), self.clock.now, request["coalesce"]
        if batch and (batch.final or batch.cancelled):
            return None
        job = Job(request, len(self.jobs), now, now + request["delay"], request["args"], [])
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
                self._take_call(holder, request)
                if other_keys and replaces:
                    holder.request = holder.request | {
                        name: request[name] for name in LIMITS if request[name]
                    }
                    holder.status = "scheduled"
                    if holder.due <= now:
                        self._fall_due(holder)
                return holder, "coalesced"
        self.jobs.append(job)
        if batch:
            batch.members.append(job)
        if policy:
            job.takes_calls = True
            self._take_call(job, request)
        return job, self._fall_due(job) if job.due <= now or self._superseded(job) else "created"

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
            if job.suspect and any(other.suspect for other in claimed):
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
            job.progress = None
            claimed.append(job)
            if job.order_key:
                self.started_orders[job.order_key] = job.order
        return superseded

    def _superseded(self, job):
        return job.order_key in self.started_orders and job.order < self.started_orders[job.order_key]

    def report(self, job, news, retry_at=None):
        job.failures += news == "failed"
        if news == "lapsed" or (news == "crashed" and not job.cancelling):
            job.crashes += news == "crashed" and job.suspect
            job.lapsed += [job.attempt] * (news == "lapsed")
            job.suspect, job.interruptions = True, job.interruptions + 1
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
        job.suspect, job.crashes, job.lapsed, job.interruptions = False, 0, [], 0
        self._retry(job, self.clock.now)

    def declare(self, kind, policy):
        """A deploy gives every job of the kind that may run again this concurrency limit, or none."""
        if policy == self.declared.get(kind):
            return
        self.declared[kind] = policy
        jobs = [job for job in self.jobs if job.request["kind"] == kind and job.status != "succeeded"]
        jobs = [job for job in jobs if job.declared != policy]
        for job in sorted(jobs, key=lambda job: (job.status != "running", job.place)):
            if policy:
                self.limits[kind, policy["key"]] = policy["limit"]
            changed, was_due = job.request["concurrency"] != policy, job.status in ("ready", "blocked")
            job.request, job.declared = job.request | {"concurrency": policy}, policy
            if changed and was_due:
                self._retry(job, self.clock.now)

    def tick(self):
        due = [job for job in self._having("scheduled", "running") if job.due <= self.clock.now]
        for job in sorted(due, key=lambda job: (job.due, job.place)):
            if job.status == "running":
                self.report(job, "lapsed")
            else:
                self._fall_due(job)

    def settle(self):
        self._unblock()
        for batch in self.batches.values():
            status, pending, completed, failed = batch.tally
            if status == "running" and not pending:
                batch.final = ("failed" if failed or batch.cancelled else "succeeded", 0, completed, failed)

    def _having(self, *statuses):
        return [job for job in self.jobs if job.status in statuses]

    def _sharing(self, job, *statuses):
        return sum(other.key("concurrency") == job.key("concurrency") for other in self._having(*statuses))

    def _has_room(self, job):
        return self._sharing(job, "ready", "running") < self.limits[job.key("concurrency")]

    def _unblock(self):
        for job in sorted(self._having("blocked"), key=lambda job: job.place):
            if self._has_room(job):
                job.status = "ready"

    def _take_call(self, job, request):
        policy, now = request["coalesce"], self.clock.now
        if policy["mode"] == "collect":
            job.calls.append(request["args"])
            job.takes_calls = len(job.calls) < policy["max_calls"]
        if (due := min(now + policy["debounce"], job.created + policy["max_wait"])) > max(job.due, now):
            job.status, job.due = "scheduled", due

    def _fall_due(self, job):
        policy, fresh, job.fresh = job.request["concurrency"], job.fresh, False
        if self._superseded(job):
            self._end(job, "discarded")
            return "discarded"
        if policy and fresh:
            self._unblock()
        if not policy or (self._has_room(job) and not self._sharing(job, "blocked")):
            job.status = "ready"
        elif fresh and policy["on_conflict"] == "discard":
            self._end(job, "discarded")
            return "discarded"
        elif (
            fresh
            and policy["max_blocked"] is not None
            and self._sharing(job, "blocked") >= policy["max_blocked"]
        ):
            self._end(job, "discarded")
            return "dropped"
        else:
            job.status = "blocked"
        return "created"

    def _retry(self, job, due):
        job.status, job.due, job.fresh = "scheduled", due, False
        if due <= self.clock.now or self._superseded(job):
            self._fall_due(job)

    def _end(self, job, status):
        job.status, job.takes_calls = status, False

"""Stores submitted jobs. Single, bulk, batch and recurring submits all come through here."""

from collections.abc import Sequence

from msgspec import Struct

from bridge.jobs.wire import MAX_TRACE_LINKS, ErrorCode, Outcome
from bridge.queue.domain import idempotency, lifecycle, rates, slots, started_orders
from bridge.queue.domain.policies import coalescing
from bridge.queue.domain.validation import PreparedCall
from bridge.queue.errors import ApiError
from bridge.queue.storage.reading import statuses_of
from bridge.queue.storage.records import Correlation, JobRow, dump_policies, seq_of
from bridge.queue.storage.transaction import Transaction

# The database stores one lot of jobs while the next is made. Storing takes longer, so the lots grow.
_FIRST_LOT = 70


class Answer(Struct, gc=False):
    job_id: str
    status: str
    outcome: str
    repeated: bool = False  # its idempotency key had been used


def names_to_lock(calls: Sequence[PreparedCall]) -> set[str | None]:
    keyed = (call for call in calls if call.policies or call.request.batch_id)
    return {name for call in keyed for name in (call.request.batch_id, call.coalesce_key, call.slot)}


def submit(tx: Transaction, calls: Sequence[PreparedCall]) -> list[Answer | ApiError]:
    """Each call is treated as if it came alone, in order."""
    intake = _Intake(tx, calls)
    answers: list[Answer | ApiError] = []
    while (done := len(answers)) < len(calls):
        for call in calls[done : done + done // 3 + _FIRST_LOT]:
            try:
                answers.append(intake.take(call))
            except ApiError as refusal:
                answers.append(refusal)
        if len(calls) > _FIRST_LOT:
            tx.jobs.flush()
            tx.sql.send_ahead()
    return answers


class _Intake:
    """Locks and loads every row that the calls can touch, so that `take` needs no further query."""

    def __init__(self, tx: Transaction, calls: Sequence[PreparedCall]) -> None:
        self._tx = tx
        tx.lock(names_to_lock(calls))
        keys = [key for call in calls for key in call.key.receipt_ids]
        tx.receipts.load(keys)
        tx.batches.load({call.request.batch_id for call in calls})
        self._holders = _lock_holders(tx, [call.coalesce_key for call in calls if call.coalesce_key])
        tx.slots.load({call.slot for call in calls})
        tx.started_orders.load([call.order_key for call in calls if call.coalesce_key])
        tx.jobs.reserve(len(calls))
        repeated = [receipt.subject for key in keys if (receipt := tx.receipts.get(key))]
        self._statuses = {job["job_id"]: job["status"] for job in statuses_of(tx.sql, repeated)}

    def take(self, call: PreparedCall) -> Answer:
        tx = self._tx
        if receipt := idempotency.recall(tx, call.key):
            job_id, known = receipt.subject, tx.jobs.get(seq_of(receipt.subject))
            if receipt.first_parent not in (None, call.key.parent):
                tx.joined.add(seq_of(job_id))
            status = known.status if known and known.id == job_id else self._statuses.get(job_id)
            return Answer(job_id, str(status or receipt.status), str(receipt.outcome), repeated=True)
        if call.request.batch_id:
            self._check_batch(call.request.batch_id)
        outcome: Outcome = "coalesced"
        if (job := self._coalesce(call)) is None:
            job, outcome = create(tx, call)
            if job.coalesce_key:
                self._holders[job.coalesce_key] = job
        idempotency.remember(tx, call.key, job.id, outcome, job.status)
        return Answer(job.id, job.status, outcome)

    def _check_batch(self, batch_id: str) -> None:
        batch = self._tx.batches.get(batch_id)
        if batch is None:
            raise ApiError(422, "batch_id: no such batch", ErrorCode.BATCH_NOT_FOUND)
        if batch.ended_at is not None:
            raise ApiError(409, "batch_id: the batch has finished", ErrorCode.BATCH_CLOSED)
        if batch.reason:
            raise ApiError(409, f"batch_id: the batch is {batch.reason}", ErrorCode.BATCH_CLOSED)
        batch.active_at = self._tx.now
        self._tx.batches.save(batch)

    def _coalesce(self, call: PreparedCall) -> JobRow | None:
        tx, policy, holder = self._tx, call.request.coalesce, self._holders.get(call.coalesce_key)
        if policy is None or holder is None:
            return None
        if started_orders.is_superseded(tx, call.order_key, call.request.job_order):
            return None
        lifecycle.touch(tx, holder)
        same_keys = call.slot in (None, holder.slot) and call.rate_key in (None, holder.rate_key)
        if not coalescing.takes(holder, policy, call.args, same_keys):
            return None
        replaced = coalescing.absorb(holder, policy, call.args, call.request.job_order)
        if holder.expires_at:  # it stands for every call, so it lasts as long as the most patient one
            holder.expires_at = call.request.expires and max(holder.expires_at, tx.now + call.request.expires)
        tx.joined.add(holder.seq)
        _record_call(tx, call, holder)
        _link_trace(tx, call, holder)
        run_at = coalescing.start_time(holder, policy, tx.now)
        if run_at > max(holder.run_at, tx.now):
            lifecycle.start_at(tx, holder, run_at)
        if replaced and not same_keys:
            _take_keys(tx, holder, call)
        tx.outcomes[holder.kind, "coalesced"] += 1
        return holder


def _lock_holders(tx: Transaction, keys: list[str]) -> dict[str | None, JobRow]:
    """A claim skips a locked job, so no call is added to a job that has started."""
    jobs = tx.lock_jobs(tx.sql.column("coalescing_jobs", keys=keys)) if keys else []
    return {job.coalesce_key: job for job in jobs if job.coalesce_key}


def create(tx: Transaction, call: PreparedCall, callback_of: str | None = None) -> tuple[JobRow, Outcome]:
    """The caller has reserved a `seq`, and has locked the call's concurrency key and batch."""
    request, now = call.request, tx.now
    seq, job_id = tx.jobs.next_seq_and_id()
    run_at = max(request.run_at.timestamp(), now) if request.run_at else now + request.delay
    job = JobRow(
        seq,
        job_id,
        request.kind,
        request.queue,
        request.priority,
        request.max_attempts,
        request.retry_delay,
        now,
        run_at,
        request.batch_id,
        call.policies,
        request.tenant or None,
        request.max_retry_delay,
    )
    job.expires_at = request.expires and now + request.expires
    job.slot, job.rate_key, job.job_order = call.slot, call.rate_key, request.job_order
    job.args, job.size, job.timeout = call.args, len(call.args) + len(callback_of or ""), request.timeout
    job.callback_of, job.sheddable = callback_of, callback_of is None
    job.correlation_id, (job.traceparent, job.tracestate) = call.correlation_id, call.trace
    job.declaration, job.parent_id = call.declaration, request.parent_id
    if request.coalesce:
        coalescing.begin(job, request.coalesce, None if callback_of else call.coalesce_key)
    _record_call(tx, call, job)
    return job, lifecycle.start_at(tx, job, job.run_at)


def _record_call(tx: Transaction, call: PreparedCall, job: JobRow) -> None:
    """Stores a call's limits and correlation id, whether it made this job or was coalesced into it."""
    if call.policies:
        set_limits(tx, call)
    if call.correlation_id:
        tx.correlations.add(Correlation(job.seq, call.correlation_id))


def set_limits(tx: Transaction, call: PreparedCall) -> None:
    if call.slot and call.concurrency:
        slots.set_limit(tx, call.slot, call.concurrency)
    if call.rate_key and call.rate_limit:
        rates.set_limit(tx, call.rate_key, call.rate_limit)


def _link_trace(tx: Transaction, call: PreparedCall, holder: JobRow) -> None:
    links = tx.trace_links.get(holder.seq, "")
    traceparent = call.trace.traceparent
    if traceparent and traceparent not in links and links.count(" ") < MAX_TRACE_LINKS:
        tx.trace_links[holder.seq] = f"{links}{traceparent} "


def _take_keys(tx: Transaction, job: JobRow, call: PreparedCall) -> None:
    """Moves the job to this call's concurrency and rate limit keys."""
    old = job.policy
    concurrency, rate = call.concurrency or old.concurrency, call.rate_limit or old.rate_limit
    policies = dump_policies(concurrency, old.coalesce, rate)
    lifecycle.change_limits(tx, job, policies, call.slot or job.slot, call.rate_key or job.rate_key)

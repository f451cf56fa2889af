"""Puts stored jobs under the concurrency and rate limits that their kinds declare at present.

Each job records the *declaration* that it is under. Of services that share a database, the last to start
says which one is current.
"""

from collections.abc import Mapping

from bridge.jobs.declaring.definition import JobDefinition, Keys
from bridge.jobs.status import Status
from bridge.jobs.wire import JobRequest
from bridge.queue.domain import lifecycle, submit, validation
from bridge.queue.domain.validation import LIMITS, Definitions, PreparedCall
from bridge.queue.errors import ApiError
from bridge.queue.storage.records import Declaration, JobRow
from bridge.queue.storage.transaction import Transaction


def register(tx: Transaction, declarations: Mapping[str, str | None]) -> list[str]:
    """Makes these declarations the current ones. Returns the kinds whose jobs may be under others."""
    tx.lock(declarations)
    tx.declarations.load(declarations)
    outdated = []
    for kind, declaration in declarations.items():
        if (tx.declarations.get(kind) or Declaration(kind, None, True)) != Declaration(
            kind, declaration, True
        ):
            tx.declarations.save(Declaration(kind, declaration, applied=False))
            outdated.append(kind)
    return outdated


def mark_applied(tx: Transaction, declarations: Mapping[str, str | None]) -> None:
    for kind in _still_current(tx, declarations):
        tx.declarations.save(Declaration(kind, declarations[kind], applied=True))


def apply(
    tx: Transaction,
    definitions: Definitions,
    seqs: list[int],
    keys: Mapping[tuple[str, str], Keys | ApiError],
) -> None:
    """Free slots go to the jobs in the order given. `keys` are by kind and `args`."""
    kinds = _still_current(tx, definitions.declarations)
    jobs = {
        job.seq: job for job in tx.lock_jobs(seqs) if job.kind in kinds and job.status != Status.SUCCEEDED
    }
    args = {job_id: text for job_id, _, text in tx.sql.rows("job_args", seqs=list(jobs))}
    calls = []
    for job in filter(None, map(jobs.get, seqs)):
        definition = definitions.by_kind[job.kind]
        if isinstance(own := keys.get((job.kind, args[job.id])) if definition.limits else {}, dict):
            calls.append((job, _as_declared(job, args[job.id], definition, own)))
        else:
            tx.log("limits_not_applied", job_id=job.id, kind=job.kind, cause="its args do not fit the job")
    tx.lock(call.slot for _, call in calls)
    tx.slots.load(call.slot for _, call in calls)
    for job, call in calls:
        submit.set_limits(tx, call)
        if call.policies != job.policies:
            lifecycle.change_limits(tx, job, call.policies, call.slot, call.rate_key)
        job.args, job.declaration = call.args, definitions.declarations[job.kind]
        tx.jobs.save(job)


def _still_current(tx: Transaction, declarations: Mapping[str, str | None]) -> set[str]:
    tx.lock(declarations)
    tx.declarations.load(declarations)
    stored = {each.id: each.declaration for each in map(tx.declarations.get, declarations) if each}
    return {kind for kind, declaration in declarations.items() if stored.get(kind) == declaration}


def _as_declared(job: JobRow, args: str, definition: JobDefinition, keys: Keys) -> PreparedCall:
    """A limit that came with the job's submit stays, unless its kind declares one."""
    once_declared = (job.declaration or "").split()
    policies = {name: policy for name, policy in job.policy if name not in once_declared}
    if definition.limits:
        request = definition.apply(JobRequest(kind=job.kind), keys)
        policies |= {name: policy for name in LIMITS if (policy := getattr(request, name))}
    return validation.assemble(JobRequest(kind=job.kind, **policies), args)

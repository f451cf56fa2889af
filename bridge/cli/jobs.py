"""`sbridge jobs`."""

from __future__ import annotations

import itertools
from collections import Counter
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli import output
from bridge.cli.output import AsJson, Yes
from bridge.errors import BridgeError, explain
from bridge.jobs.status import Status

if TYPE_CHECKING:
    from bridge.jobs.client.clients import Client
    from bridge.jobs.selection import BulkAction, JobSelection
    from bridge.jobs.wire import FailedAttempt, Job, QueueReply, WorkerSummary

commands = typer.Typer()
jobs = typer.Typer(help="Inspect and manage the jobs of the queue at QUEUE_URL.", no_args_is_help=True)
queues = typer.Typer(help="Pause, resume or clear one queue.", no_args_is_help=True)
commands.add_typer(jobs, name="jobs")
jobs.add_typer(queues, name="queue")

JobId = Annotated[str, typer.Argument(metavar="JOB_ID")]
QueueName = Annotated[str, typer.Argument(metavar="QUEUE")]
OneJobId = Annotated[str | None, typer.Argument(metavar="[JOB_ID]", help="One job, in place of filters.")]
StatusChoice = StrEnum("StatusChoice", ["pending", *Status])  # type: ignore[misc]
ByStatus = Annotated[StatusChoice | None, typer.Option(case_sensitive=False, help="Only with this status.")]
ByKind = Annotated[str | None, typer.Option(help="Only of this kind.")]
ByQueue = Annotated[str | None, typer.Option(help="Only in this queue.")]
ByTenant = Annotated[str | None, typer.Option(help="Only of this tenant.")]
ByBatch = Annotated[str | None, typer.Option(help="Only members of this batch.")]
ByKey = Annotated[str | None, typer.Option(help="Only with this concurrency key.")]
ByErrorType = Annotated[str | None, typer.Option(help="Only if its last attempt raised this class.")]
Everything = Annotated[bool, typer.Option("--all", help="Act on jobs of every kind and queue.")]


def _client() -> Client:
    from bridge.cli.queue_client import operator_client

    return operator_client()


def _selection(status: str | None, batch: str | None, **filters: str | None) -> JobSelection:
    """An empty value is refused, since it is most likely a shell variable that was not set."""
    from pydantic import ValidationError

    from bridge.jobs.selection import JobSelection

    given = {"status": status and str(status), "batch_id": batch and batch.strip(), **filters}
    try:
        return JobSelection.model_validate(given)
    except ValidationError as error:
        raise BridgeError(explain(error.errors())) from None


@jobs.command("list")
def list_jobs(
    status: ByStatus = None,
    kind: ByKind = None,
    queue: ByQueue = None,
    tenant: ByTenant = None,
    batch: ByBatch = None,
    key: ByKey = None,
    error_type: ByErrorType = None,
    limit: Annotated[int, typer.Option(min=1, help="How many at most.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with _client() as client:
        matching = client.jobs(
            **_selection(
                status, batch, kind=kind, queue=queue, tenant=tenant, key=key, error_type=error_type
            ).model_dump()
        )
        found = list(itertools.islice(matching, limit))
        more = next(matching, None)
    if as_json:
        output.print_json({"jobs": found})
    elif found:
        output.print_table(["job", "kind", "queue", "status", "attempt", "created", "note"], map(_row, found))
    else:
        output.print_line("No jobs match.")
    if more:
        output.print_note(f"More than {limit} match; raise --limit to see them.")


def _row(job: Job) -> list[object]:
    running = job.status == Status.RUNNING
    note = (job.reason or _progress(job) or _error(job)) if running else (_error(job) or job.reason)
    note = f"waits for {job.waits_for}" if job.waits_for else note
    return [job.job_id, job.kind, job.queue, job.status, job.attempt, job.created_at, output.cut(note)]


def _error(failed: Job | FailedAttempt) -> str:
    return ": ".join(filter(None, (failed.error_type, failed.error)))


def _progress(job: Job) -> str | None:
    if job.progress is None:
        return None
    return f"{int(round(100 * job.progress.fraction, 6))}% {job.progress.note or ''}".rstrip()


@jobs.command()
def show(job_id: JobId, as_json: AsJson = False) -> None:
    """Show one job, with its arguments, progress, result, steps, children and failed attempts."""
    from bridge.cli.steps_output import print_steps

    with _client() as client:
        job = client.get(job_id.strip())
        attempts = _failed_attempts(client, job)
        steps, children = list(client.steps(job.job_id)), client.children(job.job_id)
        holdups = client.story(job.job_id).holdups if job.ended_at is None else []
    if as_json:
        output.print_json(
            job.model_dump()
            | {"failed_attempts": attempts, "steps": steps, "children": children, "holdups": holdups}
        )
        return
    shown = {"progress": _progress(job), "waits_for": job.waits_for and str(job.waits_for)}
    output.print_fields(job.model_dump(exclude={"traceback"}) | shown)
    for text in ("", *holdups) if holdups else ():
        output.print_line(text)
    if steps or children:
        output.print_line("")
        print_steps(steps, children, has_ended=job.ended_at is not None)
    for each in attempts:
        output.print_line("")
        output.print_line(f"Attempt {each.attempt} failed on {each.worker}: {_error(each)}")
        for line in (each.traceback or "").splitlines():
            output.print_line(f"  {line}")


def _failed_attempts(client: Client, job: Job) -> list[FailedAttempt]:
    from bridge.jobs.client.connection import QueueError
    from bridge.jobs.wire import ErrorCode

    try:
        return client.attempts(job.job_id) if job.attempt else []
    except QueueError as error:
        if error.code != ErrorCode.FORBIDDEN:
            raise
        output.print_note("A submit token may read a job, but not its failed attempts.")
        return []


def _add_action(action: BulkAction, description: str) -> None:
    @jobs.command(action, help=description)
    def command(
        job_id: OneJobId = None,
        status: ByStatus = None,
        kind: ByKind = None,
        queue: ByQueue = None,
        tenant: ByTenant = None,
        batch: ByBatch = None,
        key: ByKey = None,
        error_type: ByErrorType = None,
        everything: Everything = False,
        yes: Yes = False,
        as_json: AsJson = False,
    ) -> None:
        selection = _selection(
            status, batch, kind=kind, queue=queue, tenant=tenant, key=key, error_type=error_type
        )
        if (job_id is not None) == (everything or bool(selection.model_dump(exclude_defaults=True))):
            raise BridgeError("give either a job's id, or filters such as --kind, or --all")
        with _client() as client:
            if job_id is None:
                _act_on_many(client, action, selection, yes=yes, as_json=as_json)
                return
            job = (client.retry if action == "retry" else client.cancel)(job_id.strip())
        waits = action == "cancel" and job.status == Status.RUNNING
        state = "being stopped: the cancel waits until its worker reports or its lease lapses"
        _print_result(job, f"Job {job.job_id} is {state if waits else job.status}.", as_json)


_add_action(
    "retry",
    "Give one job, or every failed job that matches, a fresh set of attempts.\n\n"
    "Filters reach cancelled or discarded jobs only if --status names them.",
)
_add_action("cancel", "Cancel one job, or every pending or running job that matches.")


def _act_on_many(
    client: Client, action: BulkAction, selection: JobSelection, *, yes: bool, as_json: bool
) -> None:
    from bridge.jobs.selection import BulkActionRequest

    filters = selection.model_dump(mode="json", exclude_none=True)
    preview = client.act_on_jobs(action, BulkActionRequest(**filters, all=True, dry_run=True))
    if preview.left_alone:
        output.print_note(f"This leaves out {_counts(preview.left_alone)}. To {action} those, give --status.")
    done, total = Counter[Status](), sum(preview.jobs.values())
    if cursor := preview.next_cursor:
        scope = ", ".join(f"{name} {value}" for name, value in filters.items()) or "any kind and queue"
        output.confirm(f"{action.capitalize()} {_counts(preview.jobs)} job(s) with {scope}?", yes=yes)
    with output.progress(action, total) as advance:
        while cursor:
            reply = client.act_on_jobs(action, BulkActionRequest(**filters, all=True, cursor=cursor))
            done.update(reply.jobs)
            advance(sum(reply.jobs.values()))
            cursor = reply.next_cursor
    if as_json:
        output.print_json({"jobs": dict(done), "left_alone": preview.left_alone})
        return
    missed, running = total - done.total(), done.pop(Status.RUNNING, 0)
    output.print_line(f"{'Retried' if action == 'retry' else 'Cancelled'} {done.total()} job(s).")
    if running:
        output.print_line(f"The cancel is waiting for {running} running job(s) to stop.")
    if missed:
        output.print_line(f"{missed} job(s) were left alone, since their status had changed.")


def _counts(counts: dict[Status, int]) -> str:
    return output.format_counts({status: counts[status] for status in Status if status in counts})


@jobs.command()
def stats(as_json: AsJson = False) -> None:
    """Count each queue's jobs by status."""
    with _client() as client:
        counted = client.stats()
    if as_json:
        output.print_json(counted)
        return
    rows = (
        [name, name in counted.paused, *(counts[status] for status in Status)]
        for name, counts in sorted(counted.queues.items())
    )
    output.print_table(["queue", "paused", *Status], rows)


@jobs.command()
def workers(as_json: AsJson = False) -> None:
    """List the workers that called in the last minute or hold a lease, and what each takes."""
    with _client() as client:
        found = client.workers()
    if as_json:
        output.print_json({"workers": found})
    elif found:
        output.print_table(
            ["worker", "kinds", "queues", "running", "last seen", "live"], map(_worker_row, found)
        )
    else:
        output.print_line("No worker has called in the last minute.")


def _worker_row(worker: WorkerSummary) -> list[object]:
    taken = ["unknown", "unknown"]
    if worker.takes:
        taken = [
            "all" if names is None else ", ".join(names)
            for names in (worker.takes.kinds, worker.takes.queues)
        ]
    return [worker.name, *taken, worker.running, worker.seen_at, worker.live]


@queues.command()
def pause(name: QueueName, as_json: AsJson = False) -> None:
    """Stop starting this queue's jobs. New jobs can still be submitted to it."""
    with _client() as client:
        _print_result(client.pause_queue(name), f"Queue {name} is paused.", as_json)
        if not any(client.stats().queues.get(name, {}).values()):
            output.print_note(
                "It holds no jobs. If the name is mistyped, `sbridge jobs stats` lists the queues."
            )


@queues.command()
def resume(name: QueueName, as_json: AsJson = False) -> None:
    """Start this queue's jobs again."""
    with _client() as client:
        _print_result(client.resume_queue(name), f"Queue {name} is resumed.", as_json)


@queues.command()
def clear(name: QueueName, yes: Yes = False, as_json: AsJson = False) -> None:
    """Cancel this queue's pending jobs."""
    output.confirm(f"Cancel every pending job in queue {name}?", yes=yes)
    with _client() as client:
        reply = client.clear_queue(name)
    _print_result(reply, f"Cancelled {reply.cancelled} pending job(s) in queue {name}.", as_json)


def _print_result(result: Job | QueueReply, sentence: str, as_json: bool) -> None:
    if as_json:
        output.print_json(result)
    else:
        output.print_line(sentence)

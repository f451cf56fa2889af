"""`sbridge jobs`."""

import itertools
from typing import Annotated

import typer

from bridge.cli import output
from bridge.cli.output import AsJson, Yes
from bridge.jobs.client import Client
from bridge.jobs.wire import Job, QueueReply, Status

commands = typer.Typer()
jobs = typer.Typer(help="Inspect and manage the jobs of the queue at QUEUE_URL.", no_args_is_help=True)
queues = typer.Typer(help="Pause, resume or clear one queue.", no_args_is_help=True)
commands.add_typer(jobs, name="jobs")
jobs.add_typer(queues, name="queue")

JobId = Annotated[str, typer.Argument(metavar="JOB_ID")]
QueueName = Annotated[str, typer.Argument(metavar="QUEUE")]

_NOTE_LENGTH = 60


def _client() -> Client:
    return Client(patience=0)  # no retries: an operator wants to know at once that the queue is down


@jobs.command("list")
def list_jobs(
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="Only with this status.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="Only of this kind.")] = None,
    queue: Annotated[str | None, typer.Option(help="Only in this queue.")] = None,
    batch: Annotated[str | None, typer.Option(help="Only members of this batch.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many at most.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with _client() as client:
        matching = client.jobs(status=status, kind=kind, queue=queue, batch_id=batch)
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
    note = job.error or job.reason
    if note and len(note) > _NOTE_LENGTH:
        note = note[:_NOTE_LENGTH] + "..."
    return [job.job_id, job.kind, job.queue, job.status, job.attempt, job.created_at, note]


@jobs.command()
def show(job_id: JobId, as_json: AsJson = False) -> None:
    """Show one job, with its arguments and its result or error."""
    with _client() as client:
        job = client.get(job_id.strip())
    (output.print_json if as_json else output.print_fields)(job.model_dump())


@jobs.command()
def retry(job_id: JobId, as_json: AsJson = False) -> None:
    """Give a job that did not succeed another attempt."""
    with _client() as client:
        job = client.retry(job_id.strip())
    _print_result(job, f"Job {job.job_id} is {job.status}.", as_json)


@jobs.command()
def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    """Cancel a pending job, or have a running one stopped."""
    with _client() as client:
        job = client.cancel(job_id.strip())
    state = "being stopped by its worker" if job.status == Status.RUNNING else job.status
    _print_result(job, f"Job {job.job_id} is {state}.", as_json)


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

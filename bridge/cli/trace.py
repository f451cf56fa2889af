"""`sbridge trace`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.admin.time_formats import format_duration
from bridge.cli.audit import print_actions
from bridge.cli.output import AsJson, print_fields, print_line, print_note, print_table
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, on_each_route, report, route_prefix
from bridge.cli.steps_output import print_steps
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.request_history import RequestHistory
    from bridge.admin.trace import Trace

commands = typer.Typer()


@commands.command()
def trace(
    wanted: Annotated[str, typer.Argument(metavar="ID", help="A correlation, message or job id.")],
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Show what happened to a message: its tries, its verdict and its job's present status."""
    from bridge.admin import trace as tracing

    routes = chosen_routes(routes_file, route)
    results = on_each_route(routes, lambda settings: tracing.trace(settings, wanted))
    for name, result in results.items():
        for note in () if as_json or isinstance(result, BridgeError) else result.notes:
            print_note(f"note: {route_prefix(name, results)}{note}")
    report(
        results, _print_trace, as_json=as_json, problems=lambda r: r.errors[:1], has_content=lambda r: r.found
    )
    if not any(isinstance(result, tracing.Trace) and result.found for result in results.values()):
        raise BridgeError(f"nothing was found under {wanted!r}; ids are compared exactly")


def _print_trace(result: "Trace") -> None:
    for request in result.requests:
        _print_history(request)
    _print_events(result)
    on_jobs = (action for request in result.requests for job in request.known_jobs for action in job.actions)
    if actions := sorted([*result.actions, *on_jobs], key=lambda each: each.at):
        print_actions(actions)
        print_line("")
    _print_messages(result)


def _print_history(request: "RequestHistory") -> None:
    fields: dict[str, object] = {
        "correlation": request.correlation_id,
        "verdict": request.verdict,
        "tries": request.tries,
    }
    if job := request.job:
        fields |= {
            "job": request.job_id,
            "job status": job.status + (f" ({job.detail})" if job.detail else ""),
        }
    print_fields(fields)
    rows = ([step.at, step.outcome, step.reason or None, step.message_id] for step in request.steps)
    print_line("")
    print_table(["at", "outcome", "reason", "message"], rows)
    print_line("")
    if request.jobs:
        jobs = ([j.kind, j.job_id, j.job and j.job.status, j.job and j.job.detail] for j in request.jobs)
        print_table(["kind", "job", "status", "detail"], jobs)
        print_line("")
    for each in request.known_jobs:
        print_steps(each.steps, each.children)
        if each.steps or each.children:
            print_line("")


def _print_events(result: "Trace") -> None:
    if result.events:
        rows = (
            [e.queued_at, e.correlation_id, e.status, e.error_code, e.published_at or "not yet"]
            for e in result.events
        )
        print_table(["at", "correlation", "event", "error code", "published"], rows)
        print_line("")


def _print_messages(result: "Trace") -> None:
    for summary in result.waiting:
        if due := summary.due_at:
            when = f"{due:%Y-%m-%d %H:%M:%S} UTC, in {format_duration(due.timestamp() - time.time())}"
            print_line(f"Message {summary.message_id} is scheduled: it is due at {when}.")
        elif expired := summary.expired_at:
            when = f"{expired:%Y-%m-%d %H:%M:%S} UTC"
            print_line(f"Message {summary.message_id} expired at {when}, and will not be delivered.")
        else:
            print_line(
                f"Message {summary.message_id} is on the bus, after {summary.delivery_count} failed "
                "deliveries; `sbridge status` says why it is waiting."
            )
    for summary in result.dead_letters:
        why = ": ".join(filter(None, [summary.reason, summary.description]))
        print_line(f"Message {summary.message_id} is in the dead-letter queue as {why}")

"""`sbridge burst`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli import output
from bridge.cli.async_runner import run_quietly
from bridge.cli.output import AsJson, Yes
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, only_route
from bridge.cli.send import Properties, parse_properties, read_input
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.burst.plan import BurstPlan
    from bridge.admin.burst.report import BurstReport

commands = typer.Typer()

_MOST = 100_000


class Expect(StrEnum):
    REJECTED = "rejected"
    ACCEPTED = "accepted"


@commands.command()
def burst(
    count: Annotated[int, typer.Option(min=1, max=_MOST, help="How many requests to send.")] = 25,
    body: Annotated[
        str | None,
        typer.Option(metavar="JSON|FILE", help="A template: {n} becomes 1, 2, ... and {id} a unique id."),
    ] = None,
    subject: Annotated[
        str | None, typer.Option(help="The messages' type. It goes where the route's envelope has it.")
    ] = None,
    properties: Properties = None,
    duplicates: Annotated[int, typer.Option(min=0, max=_MOST, help="Extra messages that repeat one.")] = 0,
    expect: Annotated[
        Expect, typer.Option(case_sensitive=False, help="What the target should do with them.")
    ] = Expect.REJECTED,
    timeout: Annotated[
        float | None,
        typer.Option(min=0.1, help="Seconds to wait. The default is what the ceiling needs, plus a minute."),
    ] = None,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Test a running deployment: send tagged messages, account for each, and remove their dead letters."""
    from bridge.admin.burst.plan import BurstPlan
    from bridge.admin.burst.run import Burst

    template = None if body is None else read_input(body)
    settings = only_route(chosen_routes(routes_file, route))
    accepted = expect is Expect.ACCEPTED
    plan = BurstPlan(settings, count, duplicates, template, accepted, subject, parse_properties(properties))
    runner = Burst(plan)
    run_quietly(runner.prepare())
    for warning in runner.warnings:
        output.print_note(f"warning: {warning}")
    output.print_note(f"{plan.tag}: {runner.estimate}.")
    output.confirm(_question(plan), yes=yes)
    with output.progress("Accounted for", plan.total) as advance:
        report = run_quietly(runner.run(timeout, advance))
    output.print_json(vars(report)) if as_json else _print_report(report)
    if report.problems:
        raise BridgeError("; ".join(report.problems))


def _question(plan: "BurstPlan") -> str:
    settings = plan.settings
    effect = "which make real jobs" if plan.expect_accepted else "for the target to reject"
    reach = " (every subscription gets them)" if settings.subscription else ""
    return f"Send {plan.total} messages, {effect}, to {settings.namespace}/{settings.queue_or_topic}{reach}?"


def _print_report(report: "BurstReport") -> None:
    fields: dict[str, object] = {
        "sent": report.sent,
        "accepted": "unknown" if report.accepted is None else report.accepted,
        "deduped": "unknown" if report.deduped is None else report.deduped,
        "completed": report.completed,
        "dead-lettered": f"{report.dead_lettered} ({output.format_counts(report.reasons)})"
        if report.reasons
        else 0,
        "removed": report.removed,
        "missing": report.missing,
    }
    if report.seconds:
        fields["rate"] = f"{report.rate_per_second} a second, over {report.seconds:.2f} s"
        fields["latency"] = f"p50 {report.p50_seconds:.3f} s, p95 {report.p95_seconds:.3f} s"
    output.print_fields(fields)
    for note in report.notes:
        output.print_note(f"note: {note}")
    if report.passed:
        output.print_line("Passed: every message is accounted for.")

"""`sbridge burst`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.operating import quietly, tally
from bridge.cli.output import AsJson, Yes, confirm, print_fields, print_json, print_line, print_note, progress
from bridge.cli.send import read_input
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.burst.plan import Plan
    from bridge.admin.burst.report import Report

commands = typer.Typer()

_MOST = 100_000


class Expect(StrEnum):
    REJECTED = "rejected"
    ACCEPTED = "accepted"


@commands.command()
def burst(
    count: Annotated[int, typer.Option(min=1, max=_MOST, help="How many requests.")] = 25,
    body: Annotated[
        str | None,
        typer.Option(metavar="JSON|FILE", help="A template: {n} becomes 1, 2, ... and {id} a unique id."),
    ] = None,
    duplicates: Annotated[int, typer.Option(min=0, max=_MOST, help="Further messages that repeat one.")] = 0,
    expect: Annotated[
        Expect, typer.Option(case_sensitive=False, help="What the target should do with them.")
    ] = Expect.REJECTED,
    timeout: Annotated[
        float | None,
        typer.Option(min=0.1, help="Seconds to wait. By default, what the ceiling needs and a minute."),
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Test a running deployment: send tagged messages, account for each, and remove their dead letters."""
    from bridge.admin.burst import run
    from bridge.admin.burst.plan import make_plan
    from bridge.drain.settings import BridgeSettings

    template = None if body is None else read_input(body)
    accepted = expect is Expect.ACCEPTED
    plan = make_plan(BridgeSettings.load(), count, duplicates, template, expect_accepted=accepted)
    survey = quietly(run.survey(plan))
    for warning in survey.warnings:
        print_note(f"warning: {warning}")
    print_note(f"{plan.tag}: {survey.forecast.words}.")
    confirm(_question(plan), yes=yes)
    with progress("Accounted for", plan.total) as advance:
        report = quietly(run.burst(plan, survey, timeout, advance))
    (print_json if as_json else _print_report)(report)
    if report.problems:
        raise BridgeError("; ".join(report.problems))


def _question(plan: "Plan") -> str:
    settings = plan.settings
    effect = "which make real jobs" if plan.expect_accepted else "for the target to reject"
    reach = " (every subscription gets them)" if settings.subscription else ""
    return f"Send {plan.total} messages, {effect}, to {settings.namespace}/{settings.queue_or_topic}{reach}?"


def _print_report(report: "Report") -> None:
    fields: dict[str, object] = {
        "sent": report.sent,
        "accepted": "unknown" if report.accepted is None else report.accepted,
        "deduped": "unknown" if report.deduped is None else report.deduped,
        "completed": report.completed,
        "dead-lettered": f"{report.dead_lettered} ({tally(report.reasons)})" if report.reasons else 0,
        "removed": report.removed,
        "missing": report.missing,
    }
    if report.seconds:
        fields["rate"] = f"{report.rate_per_second} a second, over {report.seconds:.2f} s"
        fields["latency"] = f"p50 {report.p50_seconds:.3f} s, p95 {report.p95_seconds:.3f} s"
    print_fields(fields)
    for note in report.notes:
        print_note(f"note: {note}")
    if report.passed:
        print_line("Passed: every message is accounted for.")

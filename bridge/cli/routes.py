"""`sbridge routes`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.output import AsJson, print_fields, print_json, print_line, print_table
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, on_each_route, only_route
from bridge.cli.send import Properties, Subject, parse_properties, read_bytes
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.routes_check import Trial
    from bridge.drain.settings import Destination, Routes

commands = typer.Typer()
group = typer.Typer(help="Check the routes file.", no_args_is_help=True)
commands.add_typer(group, name="routes")


@group.command()
def check(
    sample: Annotated[
        str | None,
        typer.Argument(metavar="[JSON|FILE]", help="A message's body, a file of it, or - for stdin."),
    ] = None,
    subject: Subject = None,
    properties: Properties = None,
    content_type: Annotated[str, typer.Option(help="The message's content type.")] = "application/json",
    jobs: Annotated[
        str | None,
        typer.Option(
            metavar="FILE_OR_MODULE", help="Check kinds and arguments against these @job functions."
        ),
    ] = None,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Validate the routes file. Given a sample message, show its rule and its requests. Nothing is sent."""
    from bridge.admin.routes_check import find_mistakes, try_message
    from bridge.drain.settings import load_destinations, route_environment, stand_in_namespace
    from bridge.jobs.declaring.loading import load_jobs

    if sample and sample.endswith(".toml") and not routes_file:
        routes_file, sample = Path(sample), None
    if not route_environment(routes_file).get("BRIDGE_ROUTES_FILE"):
        raise BridgeError("there is no routes file: pass --routes FILE or set BRIDGE_ROUTES_FILE")
    stand_in = stand_in_namespace(routes_file)
    routes = chosen_routes(routes_file, route, mask_args=True, **stand_in)
    destinations = load_destinations(routes_file, **stand_in)
    with contextlib.redirect_stdout(sys.stderr):  # what the module prints must not spoil the JSON
        definitions = load_jobs(jobs) if jobs else None
    trial = None
    if sample is not None or subject or properties:
        body = b"{}" if sample is None else read_bytes(sample)
        trial = try_message(only_route(routes), body, subject, parse_properties(properties), content_type)
        (print_json if as_json else _print_trial)(trial)
    found = on_each_route(
        routes, lambda each: find_mistakes(each, definitions, trial.requests if trial else ())
    )
    mistakes = [
        f"route {name}: {text}"
        for name, each in found.items()
        for text in ([str(each)] if isinstance(each, BridgeError) else each)
    ]
    if trial and trial.reason:
        mistakes.append(f"it would be dead-lettered as {trial.reason}: {trial.description}")
    if mistakes:
        raise BridgeError("; ".join(mistakes))
    if not trial:
        _list_routes(routes, destinations, as_json)


def _list_routes(routes: "Routes", destinations: list["Destination"], as_json: bool) -> None:
    found = {
        name: {"entity": route.entity, "envelope": route.envelope, "rules": len(route.rules)}
        for name, route in routes.items()
    }
    outgoing = {each.name: {"entity": each.bus.entity, "envelope": each.envelope} for each in destinations}
    if as_json:
        print_json({"routes": found} | ({"destinations": outgoing} if outgoing else {}))
        return
    print_table(
        ["route", "entity", "envelope", "rules"], ([name, *each.values()] for name, each in found.items())
    )
    if outgoing:
        print_table(
            ["destination", "entity", "envelope"], ([name, *each.values()] for name, each in outgoing.items())
        )
    print_line("The routes file is valid.")


def _print_trial(trial: "Trial") -> None:
    print_fields({"rule": trial.rule or "none", **trial.header_fields})
    if trial.ignored:
        print_line("The rule ignores the message, so nothing would be POSTed.")
    elif not (trial.requests or trial.reason):
        print_line("The list is empty, so nothing would be POSTed.")
    for line in "\n".join(trial.requests).splitlines():
        print_line(line)

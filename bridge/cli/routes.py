"""`sbridge routes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.output import AsJson, print_fields, print_json, print_line, print_table
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, only_route
from bridge.cli.send import Properties, Subject, parse_properties, read_bytes
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.routes_check import Trial
    from bridge.drain.settings import Routes

commands = typer.Typer()
group = typer.Typer(help="Check the routes file.", no_args_is_help=True)
commands.add_typer(group, name="routes")

# It stands in where no namespace is set. The check connects to nothing.
_NO_NAMESPACE = "Endpoint=sb://namespace.invalid/;SharedAccessKeyName=none;SharedAccessKey=none"


@group.command()
def check(
    sample: Annotated[
        str | None,
        typer.Argument(metavar="[JSON|FILE]", help="A message's body, a file of it, or - for stdin."),
    ] = None,
    subject: Subject = None,
    properties: Properties = None,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Validate the routes file. Given a sample message, show its rule and its request. Nothing is sent."""
    from bridge.admin.routes_check import try_message
    from bridge.drain.settings import names_a_namespace, route_environment

    if sample and sample.endswith(".toml") and not routes_file:
        routes_file, sample = Path(sample), None
    environment = route_environment(routes_file)
    if not environment.get("BRIDGE_ROUTES_FILE"):
        raise BridgeError("there is no routes file: pass --routes FILE or set BRIDGE_ROUTES_FILE")
    stand_in = {} if names_a_namespace(environment) else {"SERVICEBUS_CONNECTION_STRING": _NO_NAMESPACE}
    routes = chosen_routes(routes_file, route, mask_args=True, **stand_in)
    if sample is None and not (subject or properties):
        return _list_routes(routes, as_json)
    body = b"{}" if sample is None else read_bytes(sample)
    trial = try_message(only_route(routes), body, subject, parse_properties(properties))
    (print_json if as_json else _print_trial)(trial)
    if trial.reason:
        raise BridgeError(f"it would be dead-lettered as {trial.reason}: {trial.description}")
    return None


def _list_routes(routes: "Routes", as_json: bool) -> None:
    found = {
        name: {"entity": route.entity, "envelope": route.envelope, "rules": len(route.rules)}
        for name, route in routes.items()
    }
    if as_json:
        print_json({"routes": found})
    else:
        rows = ([name, *each.values()] for name, each in found.items())
        print_table(["route", "entity", "envelope", "rules"], rows)
        print_line("The routes file is valid.")


def _print_trial(trial: "Trial") -> None:
    print_fields({"rule": trial.rule or "none", **trial.header_fields})
    if trial.ignored:
        print_line("The rule ignores the message, so nothing would be POSTed.")
    elif trial.request:
        for line in trial.request.splitlines():
            print_line(line)

"""`sbridge audit`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli import output
from bridge.cli.async_runner import run_quietly
from bridge.cli.output import AsJson
from bridge.cli.route_options import RoutesFile, chosen_routes
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.audit import Action

commands = typer.Typer()


@commands.command()
def audit(
    limit: Annotated[int, typer.Option(min=1, help="How many at most.")] = 50,
    routes_file: RoutesFile = None,
    as_json: AsJson = False,
) -> None:
    """List what operators did to the routes, and to the queue at QUEUE_URL, newest first."""
    from bridge.cli.queue_client import known_queue
    from bridge.settings import read_environment
    from bridge.up_file import names_a_namespace, with_up_settings

    environment = with_up_settings(read_environment())
    has_routes = bool(routes_file or environment.get("BRIDGE_ROUTES_FILE") or names_a_namespace(environment))
    has_queue = bool(known_queue() or not has_routes)
    actions, problems = [], []
    readers: list[Callable[[int], list[Action]]] = [partial(_of_routes, routes_file)] if has_routes else []
    for read in [*readers, _of_queue] if has_queue else readers:
        try:
            actions += read(limit)
        except BridgeError as error:
            problems.append(str(error))
    actions = sorted(actions, key=lambda each: each.at, reverse=True)[:limit]
    if as_json:
        output.print_json({"actions": actions})
    elif actions:
        print_actions(actions)
    elif not problems:
        output.print_line("No action is on record.")
    if problems:
        raise BridgeError("; ".join(problems))
    if not has_queue:
        output.print_note("Set QUEUE_URL to see the queue's actions too.")


def _of_routes(routes_file: RoutesFile, limit: int) -> list[Action]:
    from bridge.admin.audit_trail import latest_actions
    from bridge.audit import Action

    settings = next(iter(chosen_routes(routes_file, None).values()))  # all routes share the ledger
    return [Action(**each) for each in run_quietly(latest_actions(settings, limit))]


def _of_queue(limit: int) -> list[Action]:
    from bridge.cli.queue_client import operator_client

    with operator_client() as client:
        return list(itertools.islice(client.audit(), limit))


def print_actions(actions: Iterable[Action]) -> None:
    rows = (
        [
            each.at,
            each.who + (f" via {each.via}" if each.via else ""),
            each.action,
            each.subject + (f" ({each.filters})" if each.filters else ""),
            each.count,
        ]
        for each in actions
    )
    output.print_table(["at", "who", "action", "on", "count"], rows)

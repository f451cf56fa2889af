"""`sbridge status`, `pause` and `resume`."""

import time
from typing import TYPE_CHECKING

import typer

from bridge.cli.output import AsJson, format_counts, print_fields, print_line, print_note
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, on_each_route, report
from bridge.errors import BridgeError
from bridge.system_user import system_user
from bridge.time_formats import format_duration

if TYPE_CHECKING:
    from bridge.admin.bridge_state import PauseChange
    from bridge.admin.status import BridgeStatus
    from bridge.drain.settings import Routes

commands = typer.Typer()


@commands.command()
def status(routes_file: RoutesFile = None, route: RouteName = None, as_json: AsJson = False) -> None:
    """Show the backlog, dead letters and recent outcomes, and why the bridge is not draining."""
    from bridge.admin.status import read_status

    results = on_each_route(chosen_routes(routes_file, route), read_status)
    report(results, _print_status, as_json=as_json, problems=lambda found: found.errors)


def _print_status(found: "BridgeStatus") -> None:
    print_fields(_bus_fields(found) | _bridge_fields(found) | _event_fields(found))
    print_line("")
    for cause in found.not_draining:
        print_line(f"Held back: {cause}")
    if not (found.not_draining or found.errors):
        print_line("Nothing holds the bridge back.")


def _bus_fields(found: "BridgeStatus") -> dict[str, object]:
    def count(name: str, messages: int | None, exact: bool) -> str:
        figure = "unknown" if messages is None else f"at least {messages}"
        return str(messages) if exact else f"{figure} ({found.unknown[name]})"

    age = found.oldest_age_seconds
    no_age = "none" if found.backlog == 0 else "unknown"
    return {
        "entity": found.entity,
        "backlog": count("backlog", found.backlog, found.backlog_exact),
        "oldest message": no_age if age is None else f"{format_duration(age)} old",
        "dead letters": count("dead_letters", found.dead_letters, found.dead_letters_exact),
    }


def _bridge_fields(found: "BridgeStatus") -> dict[str, object]:
    from bridge.admin.status import RATE_SECONDS, RECENT_SECONDS

    tick_at = found.last_tick_at
    if found.replicas is None:
        return {"bridge": f"unknown ({found.unknown['bridge']})"}
    return {
        "live replicas": ", ".join(replica.name for replica in found.replicas) or "none",
        "last tick": f"{format_duration(time.time() - tick_at.timestamp())} ago" if tick_at else "none",
        "rate": f"{found.rate_per_second:g} messages/s over the last {RATE_SECONDS} s",
        f"last {format_duration(RECENT_SECONDS)}": format_counts(found.recent_outcomes or {}),
    }


def _event_fields(found: "BridgeStatus") -> dict[str, object]:
    from bridge.admin.status import RECENT_SECONDS

    if not (events := found.events):
        return {}
    lag = "none"
    if events.unpublished:
        lag = f"{format_duration(events.lag_seconds)}, {events.unpublished} unpublished"
    return {
        f"events, last {format_duration(RECENT_SECONDS)}": format_counts(events.recently_published),
        "outbox lag": f"{lag} ({events.error})" if events.error else lag,
        "open jobs": events.open_jobs,
    }


@commands.command()
def pause(routes_file: RoutesFile = None, route: RouteName = None, as_json: AsJson = False) -> None:
    """Stop every replica that shares the ledger from receiving, until `resume`, even across restarts."""
    _change_pause(chosen_routes(routes_file, route), paused=True, as_json=as_json)


@commands.command()
def resume(routes_file: RoutesFile = None, route: RouteName = None, as_json: AsJson = False) -> None:
    """Let the replicas receive again."""
    _change_pause(chosen_routes(routes_file, route), paused=False, as_json=as_json)


def _change_pause(routes: "Routes", *, paused: bool, as_json: bool) -> None:
    from bridge.admin.bridge_state import change_pause

    # One at a time, because the first may create the ledger.
    results = on_each_route(
        routes, lambda settings: change_pause(settings, system_user(), paused=paused), at_once=1
    )
    for change in results.values():
        if not isinstance(change, BridgeError) and change.warning:
            print_note(f"warning: {change.warning}")
    report(results, _print_pause, as_json=as_json)


def _print_pause(change: "PauseChange") -> None:
    word = "paused" if change.paused else "resumed"
    if live := change.live_replicas:
        print_line(f"{change.entity} is {word}: {live} live replica(s) will follow within 2 s.")
    else:
        print_line(f"No live replica was {word}. One that starts on this ledger begins {word}.")

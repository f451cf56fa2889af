"""`sbridge status`, `pause` and `resume`."""

import time
from typing import TYPE_CHECKING

import typer

from bridge.admin.time_formats import format_duration
from bridge.cli.async_runner import run_with_settings
from bridge.cli.output import AsJson, format_counts, print_fields, print_json, print_line, print_note
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.status import BridgeStatus
    from bridge.drain.settings import BridgeSettings

commands = typer.Typer()


@commands.command()
def status(as_json: AsJson = False) -> None:
    """Show the backlog, dead letters and recent outcomes, and why the bridge is not draining."""
    from bridge.admin.status import read_status

    found = run_with_settings(read_status)
    if as_json:
        print_json(found)
    else:
        print_fields(_bus_fields(found) | _bridge_fields(found) | _event_fields(found))
        print_line("")
        for cause in found.not_draining:
            print_line(f"Held back: {cause}")
        if not (found.not_draining or found.errors):
            print_line("Nothing holds the bridge back.")
    if found.errors:
        raise BridgeError("; ".join(found.errors))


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
    from bridge.admin.status import RECENT_SECONDS

    gate, tick_at = found.gate, found.last_tick_at
    if gate is None:
        return {"bridge": f"unknown ({found.unknown['bridge']})"}
    return {
        "live replicas": ", ".join(replica.name for replica in found.replicas or ()) or "none",
        "last tick": f"{format_duration(time.time() - tick_at.timestamp())} ago" if tick_at else "none",
        "gate": f"{gate.state} ({gate.reason})" if gate.reason else gate.state,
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
def pause(as_json: AsJson = False) -> None:
    """Stop every replica that shares the ledger from receiving, until `resume`, even across restarts."""
    run_with_settings(lambda settings: _change_pause(settings, paused=True, as_json=as_json))


@commands.command()
def resume(as_json: AsJson = False) -> None:
    """Let the replicas receive again."""
    run_with_settings(lambda settings: _change_pause(settings, paused=False, as_json=as_json))


async def _change_pause(settings: "BridgeSettings", *, paused: bool, as_json: bool) -> None:
    from bridge.admin.bridge_state import change_pause, unused_ledger_warning

    state = await change_pause(settings, paused=paused)
    live, word = len(state.live), "paused" if paused else "resumed"
    warning = None if state.known else unused_ledger_warning(settings)
    if as_json:
        print_json({"entity": settings.scope, "paused": paused, "live_replicas": live, "warning": warning})
    elif live:
        print_line(f"{settings.scope} is {word}: {live} live replica(s) will follow within 2 s.")
    else:
        print_line(f"No live replica was {word}. One that starts on this ledger begins {word}.")
    if warning:
        print_note(f"warning: {warning}")

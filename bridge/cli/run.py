"""`sbridge run` and `sbridge drain`."""

import asyncio
import os
import signal
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from bridge.cli.output import AsJson, print_fields, print_json, print_note
from bridge.cli.route_options import (
    RouteName,
    RoutesFile,
    chosen_routes,
    route_prefix,
)
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.drain.runtime.once import TickResult
    from bridge.drain.settings import Destination, Routes

commands = typer.Typer()

_TRY_LATER = 75


@commands.command()
def run(routes_file: RoutesFile = None) -> None:
    """Run the bridge until stopped: a Celery worker with its own beat."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until Celery takes the signal over
    use_routes_file(routes_file)
    from bridge_tasks.standalone import app, use_embedded_broker

    use_embedded_broker()
    worker = app.Worker(beat=True, quiet=True)
    worker.start()
    raise typer.Exit(worker.exitcode or 0)


def use_routes_file(file: Path | None) -> None:
    """Puts `--routes` into the environment, where Celery's worker and child processes find it."""
    if file:
        os.environ["BRIDGE_ROUTES_FILE"] = str(file)


@commands.command()
def drain(routes_file: RoutesFile = None, route: RouteName = None, as_json: AsJson = False) -> None:
    """Run one tick of each route, and send the published messages that wait. Exits 75 during an outage."""
    import uvloop

    from bridge.drain.settings import load_destinations
    from bridge.tracing.export import exporting
    from bridge.variables import warn_of_unknown_variables

    warn_of_unknown_variables(routes_file)
    routes = chosen_routes(routes_file, route)
    destinations = [] if route else load_destinations(routes_file)
    with exporting("sbridge-bridge"):
        ticks, delays = uvloop.run(_drain_once(routes, destinations))
    totals: Counter[str] = Counter()
    for tick in ticks.values():
        totals.update(asdict(tick.counts))
    (print_json if as_json else print_fields)(totals)
    for delay in delays:
        print_note(f"Published messages are waiting ({delay}). Nothing is lost: try again later.")
    errors, outage = [], bool(delays)
    for name, tick in ticks.items():
        prefix = route_prefix(name, ticks)
        if tick.error:
            errors.append(prefix + routes[name].advice(str(tick.error)))
        elif tick.paused:
            print_note(prefix + routes[name].advice("The bridge is paused: `sbridge resume` lets it go on."))
        elif tick.outage:
            print_note(f"{prefix}The gate is shut ({tick.outage}). Nothing is lost: try again later.")
            outage = True
    if errors:
        raise BridgeError("; ".join(errors))
    if outage:
        raise typer.Exit(_TRY_LATER)


async def _drain_once(
    routes: "Routes", destinations: list["Destination"]
) -> tuple[dict[str, "TickResult"], list[str]]:
    from bridge.drain.destinations.publisher import open_publishers
    from bridge.drain.runtime.once import drain_once
    from bridge.drain.runtime.route import open_routes

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_routes(routes) as opened, open_publishers(destinations) as publishers:
        ticks = await drain_once(opened, stop)
        delays = await asyncio.gather(*(each.send_waiting(stop) for each in publishers))
    return ticks, list(filter(None, delays))

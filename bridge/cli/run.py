"""`sbridge run` and `sbridge drain`."""

import asyncio
import signal
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from bridge.cli.output import AsJson, print_fields, print_json, print_note

if TYPE_CHECKING:
    from bridge.drain.runtime.once import TickResult

commands = typer.Typer()

_TRY_LATER = 75


@commands.command()
def run() -> None:
    """Run the bridge until stopped: a Celery worker with its own beat."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until Celery takes the signal over
    from bridge_tasks.standalone import app

    worker = app.Worker(beat=True, quiet=True)
    worker.start()
    raise typer.Exit(worker.exitcode or 0)


@commands.command()
def drain(as_json: AsJson = False) -> None:
    """Run one tick, with no Celery. Exits 75 during an outage of the target or the ledger."""
    import uvloop

    tick = uvloop.run(_drain_once())
    (print_json if as_json else print_fields)(asdict(tick.counts))
    if tick.error:
        raise tick.error
    if tick.paused:
        print_note("The bridge is paused: `sbridge resume` lets it go on.")
    elif tick.outage:
        print_note(f"The gate is shut ({tick.outage}). Nothing is lost: try again later.")
        raise typer.Exit(_TRY_LATER)


async def _drain_once() -> "TickResult":
    from bridge.drain.runtime.once import drain_once
    from bridge.drain.runtime.route import open_route
    from bridge.drain.settings import BridgeSettings

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_route(BridgeSettings.load()) as route:
        return await drain_once(route, stop)

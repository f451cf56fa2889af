"""`sbridge demo` and `sbridge up`."""

import signal
import sys
import time
from dataclasses import asdict
from typing import Annotated

import typer

from bridge.cli.output import AsJson, print_json, print_line, print_note, print_table, progress
from bridge.cli.route_options import (
    RoutesFile,
)
from bridge.cli.run import use_routes_file
from bridge.errors import BridgeError

commands = typer.Typer()


@commands.command()
def demo(as_json: AsJson = False) -> None:
    """Show the whole path on a local bus: duplicates, bad messages, an outage and many updates."""
    from bridge.demo.scenario import MESSAGES, run_demo

    _exit_on_signals(1)
    with progress("Messages settled", MESSAGES) as advance:
        summary = run_demo(print_note, advance)
    if as_json:
        print_json(asdict(summary) | {"adds_up": summary.adds_up})
    else:
        print_line("")
        print_table(
            ["Read back", "Expected", "Found"], [(c.what, c.expected, c.found) for c in summary.checks]
        )
        print_line("")
        print_line(f"{summary.updates} updates collapsed into {summary.reindex_runs} runs.")
    if not summary.adds_up:
        raise BridgeError("the counts do not add up")
    print_note("The counts add up: nothing was lost or doubled. Next, try `sbridge up`.")


@commands.command()
def up(
    jobs: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_MODULE", help="Your @job functions.", show_default="the examples"),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="The queue's port.", show_default="from QUEUE_URL, or 8080"),
    ] = None,
    routes_file: RoutesFile = None,
) -> None:
    """Run the bridge, the queue and a worker until stopped, on a local bus if no namespace is set."""
    _exit_on_signals(0)
    use_routes_file(routes_file)
    from bridge.jobs.connection import QueueConnection
    from bridge.up.launch import launch

    with launch(port if port is not None else QueueConnection.load().url.port or 0, jobs) as running:
        print_line(
            f"The queue's page is at {running.processes.url}/ and its API at {running.processes.url}/docs"
        )
        if not running.own_target:
            print_line("The bridge POSTs to BRIDGE_TARGET_URL, which is not this queue.")
        if running.local_bus:
            print_line(
                "The local bus keeps messages in memory. Commands run in this folder find it; others need"
            )
            print_line(f"SERVICEBUS_CONNECTION_STRING={running.local_bus.connection_string}")
        if running.local_bus and not (jobs or running.routes_file):
            print_line(
                """Try: sbridge send '{"kind": "greet", "args": {"name": "world"}}' && sbridge jobs list"""
            )
        sys.stdout.flush()
        while True:
            running.processes.raise_if_any_exited()
            time.sleep(0.5)


def _exit_on_signals(code: int) -> None:
    """Exits through SystemExit, so that the child processes are stopped. Later signals are ignored."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def leave(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(code)

    for number in numbers:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, leave)

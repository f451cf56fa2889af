"""`sbridge demo` and `sbridge up`."""

import os
import shlex
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.output import AsJson, print_json, print_line, print_note, print_table, progress
from bridge.cli.route_options import RoutesFile
from bridge.cli.run import use_routes_file
from bridge.cli.signals import exit_on_signals, ignore_signals
from bridge.cli.work import CONCURRENCY
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.up.launch import LocalSystem
    from bridge.up.processes import ChildProcesses

commands = typer.Typer()


@commands.command()
def demo(as_json: AsJson = False) -> None:
    """Show the whole path on a local bus: duplicates, bad messages, an outage and many updates."""
    from bridge.demo.scenario import MESSAGES, run_demo

    exit_on_signals(1)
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
    bus_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="The local bus's port.", show_default="5672, or any if it is taken"
        ),
    ] = None,
    page_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="The page's port.", show_default="8800, or any if it is taken"),
    ] = None,
    routes_file: RoutesFile = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when the jobs or the routes change.")
    ] = False,
) -> None:
    """Run the bridge, the queue, a worker and the page, on a local bus if no namespace is set."""
    exit_on_signals(0)
    use_routes_file(routes_file)
    from bridge.jobs.client.connection import QueueConnection
    from bridge.up.launch import launch
    from bridge.up.processes import EXAMPLE_JOBS

    queue_port = port if port is not None else QueueConnection.load().url.port or 0
    with launch(queue_port, jobs, bus_port, page_port) as system:
        if reload:
            from bridge.up.reloading import Reloader

            reloader = Reloader(
                system.processes, jobs or EXAMPLE_JOBS, print_note, system.routes_file, system.prepare_routes
            )
            return reloader.run(on_first_start=lambda: _print_addresses(system, jobs, port))
        system.prepare_routes()
        system.processes.start(but="work")
        _print_addresses(system, jobs, port)
        return _work_beside(system.processes, jobs or EXAMPLE_JOBS)


def _work_beside(processes: "ChildProcesses", jobs: str) -> None:
    """This process is the worker's supervisor too, which saves a process of the same size."""
    import uvloop

    from bridge.worker.main import run_worker
    from bridge.worker.supervisor.process_pool import PoolOptions
    from bridge.worker.timing import Timing

    os.environ.update(processes.environment)
    with processes.watching():
        try:
            uvloop.run(run_worker(PoolOptions(jobs, 1, CONCURRENCY), None, Timing(), processes.begin_to_stop))
        finally:
            ignore_signals()


def _print_addresses(system: "LocalSystem", jobs: str | None, port: int | None) -> None:
    print_line(f"The page is at {system.page_url}/ and shows the routes, the dead letters and the jobs.")
    if system.page_token_setting:
        print_line(f"Sign in to it with a token from {system.page_token_setting}.")
    print_line(
        f"The queue is at {system.processes.url}/ and its API reference at {system.processes.url}/docs"
    )
    if port is not None:
        print_line(f"Your own programs find it with QUEUE_URL={system.processes.url}")
    if not system.own_target:
        print_line("The bridge POSTs to BRIDGE_TARGET_URL, which is not this queue.")
    if system.local_bus:
        print_line("The local bus keeps messages in memory. Commands run in this folder find it; others need")
        print_line(f"SERVICEBUS_CONNECTION_STRING={shlex.quote(system.local_bus.connection_string)}")
    if system.local_bus and not (jobs or system.routes_file):
        print_line(
            """Try: sbridge send '{"kind": "greet", "args": {"name": "world"}}' && sbridge jobs list"""
        )
    sys.stdout.flush()

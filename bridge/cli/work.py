"""`sbridge work`."""

import os
import sys
from typing import Annotated

import typer

from bridge.cli.output import print_note
from bridge.cli.signals import exit_on_signals

commands = typer.Typer()

CONCURRENCY = 16


@commands.command()
def work(
    jobs: Annotated[str, typer.Option(metavar="FILE_OR_MODULE", help="Where the @job functions are.")],
    concurrency: Annotated[int, typer.Option(min=1, help="Jobs at once in each process.")] = CONCURRENCY,
    processes: Annotated[int, typer.Option(min=1, help="Worker processes.")] = 1,
    queues: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Claim only from these queues.", show_default="all"),
    ] = None,
    lease: Annotated[
        float, typer.Option(min=1, max=86_400, help="Seconds until a dead worker's jobs run again.")
    ] = 60,
    grace: Annotated[
        float,
        typer.Option(min=0, max=86_400, help="Seconds that running jobs get after SIGTERM."),
    ] = 17,
    max_jobs_per_process: Annotated[
        int | None, typer.Option(min=1, help="Replace a process after this many jobs.")
    ] = None,
    max_memory_mb: Annotated[
        int | None, typer.Option(min=1, help="Replace a process that has held more memory than this.")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when the jobs change.")] = False,
) -> None:
    """Run jobs from the queue at QUEUE_URL until stopped."""
    import uvloop

    from bridge.variables import warn_of_unknown_variables
    from bridge.worker.main import run_worker
    from bridge.worker.supervisor.process_pool import PoolOptions
    from bridge.worker.timing import Timing

    names = [name.strip() for option in queues or () for name in option.split(",") if name.strip()]
    if queues and not names:
        raise typer.BadParameter("names no queue; leave it out to claim from all", param_hint="--queues")
    if reload:
        _work_and_reload(jobs)
    else:
        warn_of_unknown_variables()
        options = PoolOptions(jobs, processes, concurrency, max_jobs_per_process, max_memory_mb)
        uvloop.run(run_worker(options, names or None, Timing(lease, grace=grace)))


def _work_and_reload(jobs: str) -> None:
    """Runs this same command, without --reload, as a child process."""
    exit_on_signals(0)
    from bridge.jobs.client.connection import QueueConnection
    from bridge.up.processes import ChildProcesses
    from bridge.up.reloading import Reloader

    options = [each for each in sys.argv[sys.argv.index("work") + 1 :] if each != "--reload"]
    with ChildProcesses(str(QueueConnection.load().url), {"work": options}, os.environ) as worker:
        Reloader(worker, jobs, print_note).run()

"""`sbridge queue`."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def queue(
    host: Annotated[str, typer.Option(help="A non-loopback address requires tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8080,
    jobs: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_MODULE", help="Take only the jobs declared here, with their policies."),
    ] = None,
    any_kind: Annotated[
        bool, typer.Option("--any-kind", help="With --jobs, also take kinds that are not declared there.")
    ] = False,
) -> None:
    """Run the queue service."""
    from bridge.jobs.declaring.loading import load_jobs
    from bridge.queue.domain.validation import Definitions
    from bridge.queue.server import run
    from bridge.queue.settings import QueueSettings
    from bridge.tracing.export import exporting
    from bridge.variables import warn_of_unknown_variables
    from bridge.web.queue.routes import router as page

    warn_of_unknown_variables()
    settings = QueueSettings.load()
    by_kind = {} if jobs is None else load_jobs(jobs)
    with exporting("sbridge-queue"):  # after the jobs' module, which may set a tracer provider
        run(settings, host, port, Definitions(by_kind, any_kind or jobs is None, jobs), page)

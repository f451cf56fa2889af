"""`sbridge relay`."""

from typing import Annotated

import typer

from bridge.errors import BridgeError

commands = typer.Typer()


@commands.command()
def relay(
    database_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The app's database.", show_default="BRIDGE_RELAY_DATABASE_URL"),
    ] = None,
    schema: Annotated[str | None, typer.Option(metavar="NAME", help="The schema of its `MetaData`.")] = None,
) -> None:
    """Move the jobs that an app has submitted inside its transactions to the queue, until stopped."""
    from bridge.jobs.client.relay import run_relay
    from bridge.outbox.rows import RelaySettings, SqlAlchemyRows, open_engine

    if not (url := database_url or RelaySettings.load().database_url):
        raise BridgeError("pass --database-url or set BRIDGE_RELAY_DATABASE_URL")
    run_relay(SqlAlchemyRows(open_engine(url), schema))

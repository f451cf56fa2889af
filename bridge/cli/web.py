"""`sbridge web`."""

import socket
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.route_options import RoutesFile

commands = typer.Typer()


@commands.command()
def web(
    host: Annotated[str, typer.Option(help="A non-loopback address requires tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8800,
    routes_file: RoutesFile = None,
    listener: Annotated[int | None, typer.Option(hidden=True, help="A socket from `sbridge up`.")] = None,
) -> None:
    """Serve the page: routes, dead letters and messages, and with QUEUE_URL the queue too."""
    from bridge.drain.settings.routes import load_routes, route_environment
    from bridge.variables import warn_of_unknown_variables
    from bridge.web.service.server import listen_for_page, run
    from bridge.web.service.settings import WebSettings, queue_connection
    from bridge.web.service.state import RoutesSource

    warn_of_unknown_variables(routes_file)
    settings, queue = WebSettings.load(), queue_connection()
    file = route_environment(routes_file).get("BRIDGE_ROUTES_FILE")
    routes = RoutesSource(partial(load_routes, routes_file), Path(file).expanduser() if file else None)
    with (
        listen_for_page(settings, host, port) if listener is None else socket.socket(fileno=listener) as ours
    ):
        run(settings, routes, queue, ours)

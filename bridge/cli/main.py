"""Assembles the `sbridge` command, and turns errors into one line."""

import io
import sys

import typer

from bridge.cli import burst, bus, dlq, doctor, jobs, queue, routes, run, send, status, trace, up, work
from bridge.errors import BridgeError
from bridge.logs import configure_logs
from bridge.settings import export_env_file

app = typer.Typer(
    help="Turns Azure Service Bus messages into jobs, and runs them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (up, run, routes, send, status, trace, doctor, burst, dlq, queue, work, jobs, bus):
    app.add_typer(module.commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text may have characters that the locale lacks
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        export_env_file()
        configure_logs()
        app(prog_name="sbridge")
    except BridgeError as error:
        text = "".join(character if character.isprintable() else " " for character in str(error))
        sys.exit(f"error: {text}")

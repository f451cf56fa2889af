"""Assembles the `sbridge` command, and turns errors into one line."""

import io
import sys
from typing import Annotated

import typer

from bridge.cli import (
    audit,
    burst,
    bus,
    dlq,
    doctor,
    jobs,
    queue,
    relay,
    routes,
    run,
    send,
    status,
    trace,
    up,
    web,
    work,
)
from bridge.errors import BridgeError
from bridge.lean_imports import import_lean

# They use uvloop, POSIX signals or file locks.
_POSIX_COMMANDS = ("up", "demo", "run", "drain", "queue", "work", "web", "bus")
_LEAN_IMPORTS = {
    "up": ("httpx", "structlog"),
    "work": ("httpx", "structlog"),
    "run": ("httpx", "structlog", "alembic"),
    "queue": ("httpx", "alembic"),
}

app = typer.Typer(
    help="Turns Azure Service Bus messages into jobs, and runs them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    up,
    run,
    routes,
    send,
    status,
    trace,
    doctor,
    burst,
    dlq,
    audit,
    web,
    queue,
    work,
    relay,
    jobs,
    bus,
):
    app.add_typer(module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"sbridge {version('servicebus-bridge')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _check_platform(arguments: list[str]) -> None:
    if (
        sys.platform == "win32"
        and arguments
        and arguments[0] in _POSIX_COMMANDS
        and "--help" not in arguments
    ):
        raise BridgeError(f"`sbridge {arguments[0]}` needs Linux or macOS; on Windows, use WSL or Docker")


def _prepare() -> None:
    import_lean(*_LEAN_IMPORTS.get(sys.argv[1], ()))
    from bridge.logs import configure_logs
    from bridge.settings import export_env_file

    export_env_file()
    configure_logs()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text may have characters that the locale lacks
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _check_platform(sys.argv[1:])
        if sys.argv[1:] not in ([], ["--help"], ["--version"]):
            _prepare()
        app(prog_name="sbridge")
    except BridgeError as error:
        text = "".join(character if character.isprintable() else " " for character in str(error))
        sys.exit(f"error: {text}")

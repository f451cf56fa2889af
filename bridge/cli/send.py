"""`sbridge send`."""

import asyncio
import json
import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.async_runner import run_quietly
from bridge.cli.output import AsJson, Yes, confirm, print_json, print_line, print_note, progress
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, only_route
from bridge.errors import BridgeError
from bridge.system_user import system_user

if TYPE_CHECKING:
    from bridge.admin.send import Outgoing
    from bridge.drain.settings import BridgeSettings, BusSettings

commands = typer.Typer()

Subject = Annotated[str | None, typer.Option(help="The message's Subject, which rules read as its type.")]
Properties = Annotated[
    list[str] | None,
    typer.Option("--property", metavar="NAME=VALUE", help="An application property, as text. Repeatable."),
]

_SPACE = re.compile(r"[\s\ufeff]*")


@commands.command()
def send(
    source: Annotated[
        str, typer.Argument(metavar="[JSON|FILE]", help="JSON or JSON Lines, a file of it, or - for stdin.")
    ] = "-",
    correlation_id: Annotated[
        str | None, typer.Option(help="For one message only. A route without rules dedupes by it.")
    ] = None,
    message_id: Annotated[
        str | None, typer.Option(help="For one message only. A route with rules dedupes by it.")
    ] = None,
    session_id: Annotated[str | None, typer.Option(help="For an entity with sessions.")] = None,
    subject: Subject = None,
    properties: Properties = None,
    from_backup: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Instead, send the messages of a backup, with their own ids."),
    ] = None,
    yes: Yes = False,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Send messages, one for each JSON object. Nothing is sent unless all of them can be read."""
    from azure.servicebus import ServiceBusMessage

    from bridge.drain.settings import BusSettings, route_environment

    if from_backup:
        if source != "-" or correlation_id or message_id or session_id or subject or properties:
            raise BridgeError(
                "--from-backup sends messages as they were: give no body, id, Subject or property"
            )
        destination = only_route(chosen_routes(routes_file, route))
        return _send_backup(destination, from_backup.expanduser(), yes=yes, as_json=as_json)
    # Without a routes file, sending needs no more than the settings of the bus.
    routed = route or route_environment(routes_file).get("BRIDGE_ROUTES_FILE")
    settings = only_route(chosen_routes(routes_file, route)) if routed else BusSettings.load()
    bodies = split_objects(read_input(source))
    if (correlation_id or message_id) and len(bodies) > 1:
        option = "--correlation-id" if correlation_id else "--message-id"
        raise BridgeError(f"{option} is for one message: different bodies under one id are a conflict")
    if settings.sessions and not session_id:
        raise BridgeError("SERVICEBUS_SESSIONS is on, so a message needs --session-id")
    for option, value in {"--session-id": session_id, "--message-id": message_id}.items():
        if len(value or "") > 128:
            raise BridgeError(f"{option} takes 128 characters at most")
    envelope = {
        "correlation_id": correlation_id,
        "message_id": message_id,
        "session_id": session_id,
        "content_type": "application/json",
        "subject": subject,
        "application_properties": parse_properties(properties) or None,
    }
    messages = [ServiceBusMessage(body, **envelope) for body in bodies]  # type: ignore[arg-type]
    asyncio.run(_send_all(settings, messages, len(messages)))
    return _print_sent(settings, [str(message.message_id) for message in messages], as_json)


def _send_backup(settings: "BridgeSettings", path: Path, *, yes: bool, as_json: bool) -> None:
    from bridge.admin.dead_letters.arrival import find_missing
    from bridge.admin.dead_letters.restore import open_backup, origin_in_words

    with open_backup(path) as backup:
        ids, others = backup.check(settings)
        if others:
            here = origin_in_words(settings.route_name, settings.entity)
            confirm(f"{path} has messages from {' and '.join(sorted(others))}. Send them to {here}?", yes=yes)
        sent_at = time.monotonic()
        asyncio.run(_restore(settings, path, backup.messages(), ids))
    _print_sent(settings, ids, as_json)
    missing = run_quietly(find_missing(settings, ids, sent_at))
    if not missing.ids:
        return
    count = f"{sum(each in missing.ids for each in ids)} of {len(ids)}"
    cause = "an entity with duplicate detection drops a message whose id it saw within its window"
    if settings.subscription:
        cause += ", and a subscription drops what its filter leaves out"
    if not missing.doubts:
        raise BridgeError(f"{count} did not arrive: {cause}; keep the file, and send it again later")
    print_note(f"warning: {count} could not be found after sending, as {'; '.join(missing.doubts)}")
    print_note(f"Keep the file until `sbridge trace ID` shows them: {cause}.")


async def _restore(
    settings: "BridgeSettings", path: Path, messages: Iterable["Outgoing"], ids: list[str]
) -> None:
    from bridge.admin.audit_trail import audited

    async with audited(settings, system_user(), "restore", f"the backup {path.name}") as outcome:
        await _send_all(settings, messages, len(ids))
        outcome.count, outcome.ids = len(ids), set(ids)


async def _send_all(settings: "BusSettings", messages: Iterable["Outgoing"], count: int) -> None:
    from bridge.admin import send as sending
    from bridge.drain.bus.client import Bus

    async with Bus(settings) as bus:
        with progress("Sending", count) as advance:
            await sending.send(bus, messages, advance)


def _print_sent(settings: "BusSettings", ids: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"sent": len(ids), "message_ids": ids})
    else:
        what = f"message {ids[0]}" if len(ids) == 1 else f"{len(ids)} messages"
        print_line(f"Sent {what} to {settings.queue_or_topic}.")


def parse_properties(pairs: list[str] | None) -> dict[str, str]:
    properties = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            raise BridgeError("--property takes NAME=VALUE, as in --property tenantId=north")
        properties[name.strip()] = value
    return properties


def split_objects(text: str) -> list[str]:
    """Returns the original text of each JSON object, so that no number is rewritten."""
    decoder, bodies, at = json.JSONDecoder(parse_int=str, parse_constant=_refuse), [], 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise BridgeError(f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}") from None
        except RecursionError:
            raise BridgeError("the JSON is nested more than 100 levels deep") from None
        if not isinstance(value, dict | list):
            line = text.count("\n", 0, at) + 1
            raise BridgeError(f"line {line} is not a JSON object; to send several, put one on each line")
        bodies.append(text[at:end])
        at = end
    if not bodies:
        raise BridgeError("there is nothing to send: give a JSON object, a file, or lines on stdin")
    return bodies


def _refuse(constant: str) -> None:
    raise BridgeError(f"{constant} is not a JSON value; write null or a string")


def read_bytes(source: str) -> bytes:
    """`source` is JSON, the name of a file, or - for stdin."""
    if source.lstrip().startswith(("{", "[")):
        return os.fsencode(source)
    if source == "-":
        return b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
    try:
        return Path(source.removeprefix("@")).read_bytes()
    except OSError as error:
        raise BridgeError(f"{source[:60]} is neither a JSON object nor a file: {error.strerror}") from None


def read_input(source: str) -> str:
    data = read_bytes(source)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise BridgeError("the input is not UTF-8 or UTF-16 text; save it as UTF-8") from None

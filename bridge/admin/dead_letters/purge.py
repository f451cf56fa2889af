"""Removes dead letters, once a copy of each is safely on disk."""

import base64
import json
import os
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.amqp import AmqpMessageBodyType

from bridge.admin.dead_letters.sweep import Sweep
from bridge.admin.message_summary import Advance, MessageSummary
from bridge.admin.peeking import Peeker
from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import number_of
from bridge.drain.settings import BusSettings
from bridge.errors import BridgeError

_PARTS = ("header", "properties", "application_properties", "annotations", "delivery_annotations", "footer")


def default_backup() -> Path:
    return Path(f".sbridge/dead-letters-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.jsonl")


async def purge(settings: BusSettings, letters: list[MessageSummary], backup: Path, advance: Advance) -> int:
    """Returns how many were removed. Progress advances twice for each: once when saved, once when removed."""
    async with Bus(settings) as bus:
        sweep = Sweep(bus, await _back_up(bus, letters, backup, advance), advance)
        try:
            await sweep.run()
        except BridgeError as error:
            raise BridgeError(f"{error} ({sweep.removed} purged; the backup is {backup})") from None
    return sweep.removed


async def _back_up(bus: Bus, letters: list[MessageSummary], path: Path, advance: Advance) -> list[int]:
    """Returns the sequence numbers of the messages that it found and saved. Only these may be removed."""
    try:
        with _create(path) as file:
            try:
                saved = await _copy(bus, letters, file, advance)
                file.flush()
                os.fsync(file.fileno())
                _sync_folder(path.parent)
            except BaseException:
                path.unlink(missing_ok=True)  # noqa: ASYNC240
                raise
    except OSError as error:
        fix = "nothing was purged; name another file with --backup"
        raise BridgeError(f"cannot write the backup {path}: {error.strerror}; {fix}") from None
    return saved


async def _copy(bus: Bus, letters: list[MessageSummary], file: TextIO, advance: Advance) -> list[int]:
    wanted, saved = {letter.sequence_number: letter for letter in letters}, []
    async with Peeker(bus, dead_letters=True) as peeker:
        async for message in peeker.messages(min(wanted)):
            if letter := wanted.pop(number_of(message), None):
                print(json.dumps(_record(letter, message), default=str), file=file)
                saved.append(letter.sequence_number)
                advance(1)
            if not wanted:
                break
    return saved


def _record(letter: MessageSummary, message: Message) -> dict[str, Any]:
    body: Any = message.body
    if message.body_type is not AmqpMessageBodyType.VALUE:  # the SDK yields the other types in pieces
        body = b"".join(body) if message.body_type is AmqpMessageBodyType.DATA else list(body)
    sections = {name: getattr(message.raw_amqp_message, name) for name in _PARTS}
    whole = {"body_type": message.body_type.value, "body": body, **sections}
    return asdict(letter) | {name: _jsonable(value) for name, value in whole.items()}


def _jsonable(value: Any) -> Any:
    """The SDK gives text as bytes. What is not UTF-8 is kept as `{"base64": ...}`."""
    if hasattr(value, "items"):  # the header and the properties are not real mappings
        return {
            key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key): _jsonable(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if not isinstance(value, bytes | bytearray):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def _create(path: Path) -> TextIO:
    """Only its owner can read the file, because it holds bodies. An existing file is never overwritten."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

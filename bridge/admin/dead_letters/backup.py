"""Writes dead letters to a backup file, one JSON line each."""

import asyncio
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from bridge.admin.dead_letters.record import record_of
from bridge.admin.message_summary import MessageSummary
from bridge.admin.place import Place, dead_letters_at
from bridge.admin.progress import Advance
from bridge.drain.bus.client import Bus
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

_DEFAULT_NAME = ".sbridge/dead-letters-{}.jsonl"


def default_backup() -> Path:
    return Path(_DEFAULT_NAME.format(f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}")).absolute()


def default_backups() -> list[Path]:
    """The files that `default_backup` has named in this folder, the newest first."""
    return sorted(Path.cwd().glob(_DEFAULT_NAME.format("*")), reverse=True)


async def back_up(
    settings: BridgeSettings, places: Collection[Place], path: Path, advance: Advance, stop: asyncio.Event
) -> list[Place]:
    """Returns those that are safely on disk. With none, or on a stop, it leaves no file."""
    saved = []
    try:
        with new_private_file(path) as file:
            async with Bus(settings) as bus:
                async for message in dead_letters_at(bus, places, stop):
                    letter = MessageSummary.of(message, settings)
                    file.write(json.dumps(record_of(letter, message, settings), default=str).encode() + b"\n")
                    saved.append(letter.place)
                    advance(1)
            await asyncio.to_thread(_sync, file, path.parent)
    except OSError as error:
        fix = "nothing was changed; make its folder writable, or give the command another file with --backup"
        raise BridgeError(f"cannot write the backup {path}: {error.strerror}; {fix}") from None
    if stop.is_set() or not saved:
        await asyncio.to_thread(path.unlink)
        return []
    return saved


@contextmanager
def new_private_file(path: Path) -> Iterator[BinaryIO]:
    """Only its owner can read it, as it holds bodies. It replaces no file, and a failure removes it."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _sync(file: BinaryIO, folder: Path) -> None:
    file.flush()
    os.fsync(file.fileno())
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

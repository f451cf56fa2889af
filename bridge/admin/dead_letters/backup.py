"""Writes dead letters to a backup file, one JSON line each, and describes such files."""

import asyncio
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from bridge.admin.dead_letters.record import record_of
from bridge.admin.dead_letters.sweep import Removal
from bridge.admin.message_summary import MessageSummary
from bridge.admin.place import Place, dead_letters_at
from bridge.admin.progress import Advance
from bridge.drain.bus.client import Bus
from bridge.drain.domain.verdict import json_object
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

_DEFAULT_NAME = ".sbridge/dead-letters-{}.jsonl"


def default_backup() -> Path:
    return Path(_DEFAULT_NAME.format(f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}")).absolute()


def default_backups() -> list[Path]:
    """The files that `default_backup` has named in this folder, the newest first."""
    return sorted(Path.cwd().glob(_DEFAULT_NAME.format("*")), reverse=True)


@dataclass(frozen=True)
class BackupSummary:
    """What an older backup does not say is None."""

    name: str
    size: int
    at: float
    count: int
    route: str | None
    action: str | None
    who: str | None


def summary_of(path: Path) -> BackupSummary:
    file = path.stat()
    return _summary_of(path, file.st_size, file.st_mtime)


@lru_cache(maxsize=256)
def _summary_of(path: Path, size: int, at: float) -> BackupSummary:
    with path.open("rb") as file:
        first = json_object(line := file.readline())
        count = bool(line) + sum(1 for each in file if each.strip())
    route = first.get("route") or first.get("entity")
    return BackupSummary(path.name, size, at, count, route, first.get("action"), first.get("who"))


async def back_up(
    settings: BridgeSettings, places: Collection[Place], path: Path, removal: Removal, advance: Advance
) -> list[Place]:
    """Returns those that are safely on disk. With none, or on a stop, it leaves no file."""
    saved, stop, origin = [], removal.stop, {"action": removal.action, "who": removal.who}
    try:
        with new_private_file(path) as file:
            async with Bus(settings) as bus:
                async for message in dead_letters_at(bus, places, stop):
                    letter = MessageSummary.of(message, settings)
                    record = origin | record_of(letter, message, settings)
                    file.write(json.dumps(record, default=str).encode() + b"\n")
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

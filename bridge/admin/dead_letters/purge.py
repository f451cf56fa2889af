"""Removes dead letters, once a copy of each is safely on disk."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bridge.admin.dead_letters.backup import back_up
from bridge.admin.dead_letters.sweep import STOPPED, OnRemoved, Sweep
from bridge.admin.place import Place
from bridge.admin.progress import Advance, no_progress
from bridge.drain.bus.client import Bus
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError


@dataclass(frozen=True)
class Purged:
    selected: int
    removed: int = 0
    backup: Path | None = None  # None if no file was written
    stopped: str | None = None  # why it ended early


async def purge(
    settings: BridgeSettings,
    places: Collection[Place],
    backup: Path,
    *,
    advance: Advance = no_progress,
    on_removed: OnRemoved = no_progress,
    stop: asyncio.Event | None = None,
) -> Purged:
    """Progress advances twice for each: when saved and when removed. It raises only before any removal."""
    stop, selected = stop or asyncio.Event(), len(places)
    saved = await back_up(settings, places, backup, advance, stop) if selected else []
    failure = None
    async with Bus(settings) as bus:
        sweep = Sweep(bus, saved, advance, on_removed=on_removed, stop=stop)
        try:
            await sweep.run()
        except BridgeError as error:
            failure = str(error)
    stopped = STOPPED if stop.is_set() and sweep.removed < selected else None
    return Purged(selected, sweep.removed, backup if saved else None, failure or stopped)

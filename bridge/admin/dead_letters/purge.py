"""Removes dead letters, once a copy of each is safely on disk."""

from collections.abc import Sequence
from pathlib import Path

from bridge.admin.audit_trail import PURGE, audited_removal
from bridge.admin.dead_letters.backup import back_up
from bridge.admin.dead_letters.sweep import Removal, Sweep
from bridge.admin.message_summary import MessageSummary
from bridge.drain.bus.client import Bus
from bridge.drain.settings import BridgeSettings


async def purge(
    settings: BridgeSettings, letters: Sequence[MessageSummary], backup: Path, removal: Removal
) -> Path | None:
    """Returns `backup` if it was written. It raises only before any removal.

    Progress advances twice for each dead letter: when it is saved, and when it is removed.
    """
    places = [each.place for each in letters]
    async with audited_removal(settings, PURGE, letters, removal):
        if not (saved := await back_up(settings, places, backup, removal, removal.advance)):
            return None
        async with Bus(settings) as bus:
            await Sweep(bus, saved, removal).run()
    return backup

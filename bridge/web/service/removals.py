"""Tells a reader of dead letters when a command or a page has removed some, which no peek would show."""

from bridge.admin.audit_trail import count_removals
from bridge.drain.bus.rereading import Rereading
from bridge.drain.settings import BridgeSettings
from bridge.web.service.reading import Pace


class RemovalWatch:
    def __init__(self, settings: BridgeSettings, pace: Pace) -> None:
        self.rereading = Rereading(pace.per_dead_letter, pace.clock)
        self._settings, self._removals = settings, 0

    def note_own(self) -> None:
        """For a removal that the reader has been told of."""
        self._removals += 1

    async def check(self) -> None:
        if (removals := await count_removals(self._settings)) is not None:
            if removals > self._removals:
                self.rereading.expire()
            self._removals = max(removals, self._removals)

"""Writes the gate's changes and the heartbeat to the ledger, and reads back the shared gate and pause."""

import time
from collections.abc import Callable

from bridge.db.database import DatabaseUnavailable
from bridge.drain.domain.intake import Intake
from bridge.drain.ledger import shared_state
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.ledger.store import Ledger
from bridge.drain.pipeline.notifier import Notifier


class LedgerSync:
    def __init__(self, ledger: Ledger, intake: Intake, heartbeat: Callable[[], Heartbeat]) -> None:
        self._ledger, self._intake, self._heartbeat = ledger, intake, heartbeat
        self._written: Heartbeat | None = None
        self._written_at = 0.0

    async def run(self, notifier: Notifier) -> None:
        intake, interval = self._intake, self._intake.timings.sync_interval
        while True:
            intake.review()
            await self.exchange()
            await notifier.until(lambda: intake.unwritten and not intake.ledger_error, interval)

    async def exchange(self) -> None:
        intake, heartbeat = self._intake, self._heartbeat()
        try:
            if update := intake.unwritten:
                await shared_state.write_gate_update(self._ledger, update)
                intake.unwritten = None if intake.unwritten is update else intake.unwritten
            # After an error, only a write shows that the ledger is back.
            due = intake.ledger_error or time.monotonic() > self._written_at + shared_state.HEARTBEAT_SECONDS
            if due or heartbeat != self._written:
                await shared_state.write_heartbeat(self._ledger, heartbeat)
                self._written, self._written_at = heartbeat, time.monotonic()
            intake.sync(await shared_state.read_shared_state(self._ledger))
        except DatabaseUnavailable as error:
            intake.lose_ledger(str(error))

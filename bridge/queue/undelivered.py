"""Takes back the claims of a work call whose answer never reached its worker."""

import asyncio
from collections.abc import Sequence

from bridge.db.database import DatabaseUnavailable
from bridge.queue import attempts
from bridge.queue.faults import log_fault
from bridge.queue.storage.transaction import Transaction
from bridge.queue.store import Store
from bridge.queue.work import Claimed

_RETRY_SECONDS = 0.5


class Undelivered:
    """A call that failed may still commit, as when it outlasts a stall of the database."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[Claimed] = []
        self._added = asyncio.Event()

    def add(self, claimed: Claimed) -> None:
        claimed.abandoned = True
        self._waiting.append(claimed)
        self._added.set()

    async def keep_undoing(self) -> None:
        while await self._added.wait():
            count = len(self._waiting)
            try:
                # Writes run in order, so this one sees all that the abandoned calls have claimed.
                await self._store.write(_undo, self._waiting[:count])
            except DatabaseUnavailable:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            except Exception as error:
                log_fault("undo_failed", error)
            del self._waiting[:count]
            if not self._waiting:
                self._added.clear()


def _undo(tx: Transaction, calls: Sequence[Claimed]) -> None:
    claims = {(job_id, call.worker, started_at) for call in calls for job_id, started_at in call.jobs}
    attempts.undo_claims(tx, claims)

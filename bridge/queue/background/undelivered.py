"""Takes back the claims of a work call whose answer never reached its worker."""

import asyncio

from bridge.db.database import DatabaseUnavailable
from bridge.queue.domain import attempts
from bridge.queue.domain.claims import Claimed
from bridge.queue.faults import Faults
from bridge.queue.storage.store import Store

_RETRY_SECONDS = 0.5


class UndeliveredClaims:
    """A call that failed for its caller may still commit later, such as when the database stalls."""

    def __init__(self, store: Store, faults: Faults) -> None:
        self._store, self._faults = store, faults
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
                await self._store.finish_writes()  # an abandoned call may still be claiming
                await self._store.write(attempts.undo_claims, self._waiting[:count])
            except DatabaseUnavailable:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            except Exception as error:
                self._faults.record("undo_failed", error)
            del self._waiting[:count]
            if not self._waiting:
                self._added.clear()

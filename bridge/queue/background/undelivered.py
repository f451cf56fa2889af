"""Takes back the claims of a work call whose answer never reached its worker."""

import asyncio
from collections.abc import Iterable

from bridge.db.database import DatabaseUnavailable
from bridge.queue.domain import attempts
from bridge.queue.domain.claims import Claimed
from bridge.queue.faults import Faults
from bridge.queue.storage.store import Store

_RETRY_SECONDS = 0.5
_REMEMBERED_CALLS = 256


class UndeliveredClaims:
    """A call that failed for its caller may still commit later, such as when the database stalls."""

    def __init__(self, store: Store, faults: Faults) -> None:
        self._store, self._faults = store, faults
        self._waiting: list[Claimed] = []
        self._answered: dict[str, Claimed] = {}  # by call id, oldest first
        self._added = asyncio.Event()

    def remember(self, call_id: str, claimed: Claimed) -> None:
        """An answer can still be lost on its way, which only the worker finds out."""
        self._answered[call_id] = claimed
        if len(self._answered) > _REMEMBERED_CALLS:
            del self._answered[next(iter(self._answered))]

    def add_unanswered(self, call_ids: Iterable[str]) -> None:
        for call_id in call_ids:
            if claimed := self._answered.pop(call_id, None):
                self.add(claimed)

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

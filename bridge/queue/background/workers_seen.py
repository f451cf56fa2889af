"""Remembers which workers have called, so that a work call itself writes nothing about its worker."""

import time

from bridge import exact_json
from bridge.jobs.work import WorkRequest
from bridge.queue.storage.records import Worker
from bridge.queue.storage.store import Store
from bridge.queue.storage.transaction import Transaction

_Takes = dict[str, list[str] | None]


class WorkersSeen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._clock = store.clock or time.monotonic
        self.called_at: dict[str, float] = {}  # by name, until it is written
        self._takes: dict[str, _Takes] = {}

    def add(self, request: WorkRequest) -> None:
        """A call that only reports need not repeat its worker's queues and kinds."""
        self.called_at[request.worker] = self._clock()
        if request.claim or request.queues or request.kinds:
            self._takes[request.worker] = {"queues": request.queues, "kinds": request.kinds}

    async def sign_off(self, name: str) -> None:
        """Another service may yet write an earlier call of this worker, so its row stays."""
        self.called_at.pop(name, None)
        await self._store.write(lambda tx: tx.workers.save(Worker(name, tx.now, None, tx.now)))

    async def write(self) -> None:
        called_at, takes, self.called_at, self._takes = self.called_at, self._takes, {}, {}
        if called_at:
            await self._store.write(self._save, called_at, takes)

    def _save(self, tx: Transaction, called_at: dict[str, float], takes: dict[str, _Takes]) -> None:
        for name, at in called_at.items():
            text = exact_json.dumps(takes[name]).decode() if name in takes else None
            tx.workers.save(Worker(name, tx.now - (self._clock() - at), text, None))

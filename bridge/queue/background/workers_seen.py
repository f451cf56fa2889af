"""Remembers which workers have called, so that a work call itself writes nothing about its worker."""

import time

from bridge import exact_json
from bridge.jobs.wire import WorkRequest
from bridge.queue.storage.records import Worker
from bridge.queue.storage.store import Store
from bridge.queue.storage.transaction import Transaction

_REWRITE_SECONDS = 600  # what a worker takes is written again this often, in case its row was deleted

_Takes = tuple[list[str] | None, list[str] | None]  # queues and kinds


class WorkersSeen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._clock = store.clock or time.monotonic
        self.called_at: dict[str, float] = {}  # by name, until it is written
        self._takes: dict[str, _Takes] = {}
        self._written: dict[str, _Takes] = {}
        self._rewrite_at = 0.0

    def add(self, request: WorkRequest) -> None:
        """A call that only reports need not repeat its worker's queues and kinds."""
        self.called_at[request.worker] = self._clock()
        if request.claim or request.queues or request.kinds:
            self._takes[request.worker] = (request.queues, request.kinds)

    async def write(self) -> None:
        called_at, takes, self.called_at, self._takes = self.called_at, self._takes, {}, {}
        if self._clock() >= self._rewrite_at:
            self._written, self._rewrite_at = {}, self._clock() + _REWRITE_SECONDS
        changed = {name: each for name, each in takes.items() if each != self._written.get(name)}
        if called_at:
            await self._store.write(self._save, called_at, changed)
        self._written |= changed

    def _save(self, tx: Transaction, called_at: dict[str, float], changed: dict[str, _Takes]) -> None:
        for name, at in called_at.items():
            takes = None
            if name in changed:
                queues, kinds = changed[name]
                takes = exact_json.dumps({"queues": queues, "kinds": kinds}).decode()
            tx.workers.save(Worker(name, tx.now - (self._clock() - at), takes))

"""Finds the jobs that are under other limits than their kinds declare, and has those limits applied."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress

import structlog

from bridge.db.database import DatabaseUnavailable
from bridge.jobs.status import Status
from bridge.jobs.wire import MAX_JOBS, MAX_REQUEST_BYTES
from bridge.queue.checking.checker import Checker
from bridge.queue.domain import declared_limits
from bridge.queue.storage import filters
from bridge.queue.storage.sql import Row, Sql
from bridge.queue.storage.store import Store

_CATCH_UP_EVERY = 5
_MAY_RUN_AGAIN = frozenset(Status) - {Status.SUCCEEDED}

log = structlog.get_logger()


class OutdatedJobs:
    def __init__(self, store: Store, checker: Checker) -> None:
        self._store, self._checker, self._definitions = store, checker, checker.definitions
        self._checked_until = self._next_until = 0

    async def update_all(self) -> None:
        """Runs before the service answers, so that it starts no job under an outdated limit."""
        declarations = self._definitions.declarations
        self._checked_until = self._next_until = await self._store.read(filters.next_seq)
        if kinds := await self._store.write(declared_limits.register, declarations):
            await self._update(kinds, since=0)
            await self._store.write(
                declared_limits.mark_applied, {kind: declarations[kind] for kind in kinds}
            )

    async def keep_catching_up(self) -> None:
        while True:
            await asyncio.sleep(_CATCH_UP_EVERY)
            with suppress(DatabaseUnavailable):
                await self.catch_up()

    async def catch_up(self) -> None:
        """For jobs from a service that a rolling deploy has yet to stop, and for older batches' callbacks.

        Each job is checked twice, since jobs are not committed in the order of their numbers.
        """
        own, since = self._definitions.declarations, self._checked_until
        until = await self._store.read(filters.next_seq)
        found = await self._store.read(lambda sql: sql.rows("declarations_in_use", since=since))
        await self._update({kind for kind, other in found if own.get(kind, other) != other}, since)
        self._checked_until, self._next_until = self._next_until, until

    async def _update(self, kinds: Iterable[str], since: int) -> None:
        jobs: list[Row] = []
        for kind in kinds:
            before: int | None = filters.AFTER_EVERY_JOB
            while before and before > since:
                page, before = await self._store.read(self._find, kind, before)
                jobs += page
        if jobs:
            log.info("applying_declared_limits", jobs=len(jobs))
        for seqs in _in_lots(sorted(map(tuple, jobs))):
            stored = await self._store.read(Sql.rows, "job_args", seqs=seqs)
            calls = [(kind, args) for _, kind, args in stored if self._definitions.by_kind[kind].limits]
            keys = dict(zip(calls, await self._checker.keys(calls, patient=True), strict=True))
            await self._store.write(declared_limits.apply, self._definitions, seqs, keys)

    def _find(self, sql: Sql, kind: str, before: int) -> tuple[list[Row], int | None]:
        found = filters.find_jobs(sql, filters.JobFilter(_MAY_RUN_AGAIN, kind), MAX_JOBS, before)
        declaration = self._definitions.declarations[kind] or ""
        return list(sql.rows("outdated_jobs", seqs=found.seqs, declaration=declaration)), found.next_cursor


def _in_lots(jobs: Iterable[Row]) -> Iterator[list[int]]:
    lot, total = [], 0
    for *_, seq, size in jobs:
        lot.append(seq)
        if (total := total + size) >= MAX_REQUEST_BYTES or len(lot) == MAX_JOBS:
            yield lot
            lot, total = [], 0
    if lot:
        yield lot

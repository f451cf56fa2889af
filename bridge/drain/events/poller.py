"""Polls open jobs for their endings."""

import asyncio
import contextlib
import math
import time
from collections import defaultdict

import structlog

from bridge.db.database import DatabaseUnavailable
from bridge.drain.domain.request import unpack_fields
from bridge.drain.events import watches
from bridge.drain.events.endings import GONE, NO_STATUS_URL, NOT_FOUND, TIMED_OUT, Ending
from bridge.drain.events.lookup import Answer, JobLookup, NoEnding
from bridge.drain.events.recorder import EventRecorder
from bridge.drain.events.timings import EventTimings
from bridge.drain.events.watches import NEW_SECONDS, SHORTEST_WAIT, Watch
from bridge.drain.settings import BridgeSettings
from bridge.jobs.wire import MAX_JOBS

log = structlog.get_logger()

_SINGLY_PER_ROUND = 100
_FEWEST_CALLS_AT_ONCE = 8
_MISSES_TO_GIVE_UP = 3
_LONGEST_UNSEEN_SECONDS = 7 * 86400


class Poller:
    def __init__(
        self, settings: BridgeSettings, lookup: JobLookup, recorder: EventRecorder, timings: EventTimings
    ) -> None:
        self.caught_up = asyncio.Event()  # set once the jobs that ended before the start are found
        self._ledger, self._lookup, self._recorder = recorder.ledger, lookup, recorder
        self._max_age, self._timings = settings.job_max_age_seconds, timings
        # Fewer polls at once than POSTs could not keep pace with the drain.
        self._calls = asyncio.Semaphore(max(settings.concurrency, _FEWEST_CALLS_AT_ONCE))
        self._unanswered: set[str] = set()
        self._ended = 0  # jobs that were found to have ended, since the last round
        self._answered_at = -math.inf

    async def run(self) -> None:
        """Older jobs get a turn only every `interval` unless many are ending, which spares the target."""
        recorder, older_at = self._recorder, -math.inf
        async with asyncio.TaskGroup() as polls:
            while True:
                older = time.monotonic() >= older_at
                if await self._round(polls, older=older):
                    continue
                if older:
                    older_at = time.monotonic() + self._timings.interval
                self.caught_up.set()
                await recorder.notifier.until(
                    lambda: recorder.accepted_at > self._ledger.now() - NEW_SECONDS, self._timings.interval
                )
                await asyncio.sleep(SHORTEST_WAIT)

    async def _round(self, polls: asyncio.TaskGroup, *, older: bool) -> bool:
        """Polls some jobs that are due. True if more are due and many are ending, so no rest is needed."""
        usual = MAX_JOBS if self._lookup.bulk_path else _SINGLY_PER_ROUND
        most = max(usual, min(2 * self._ended, MAX_JOBS)) - len(self._unanswered)
        self._ended = 0
        if most <= 0 or self._lookup.paused:
            return False
        try:
            due = await watches.take_due(self._ledger, most, older=older)
            if not self._max_age and (pathless := [watch for watch in due if not watch.path]):
                await watches.forget(self._ledger, pathless)  # they are from when an age limit was in force
        except DatabaseUnavailable:
            return False
        # Coalesced requests share a job, and watches share a call only if their headers agree.
        calls: defaultdict[tuple[str, str | None], list[Watch]] = defaultdict(list)
        for watch in due:
            if watch.key not in self._unanswered:
                self._unanswered.add(watch.key)
                calls[self._lookup.path_for(watch), watch.header_fields].append(watch)
        started = [
            polls.create_task(self._poll(path, polled[start : start + MAX_JOBS]))
            for (path, _), polled in calls.items()
            for start in range(0, len(polled), MAX_JOBS)
        ]
        if started:
            await asyncio.wait(started, timeout=self._timings.slow_poll)
        return len(due) >= most and self._ended > most / 10

    async def _poll(self, path: str, polled: list[Watch]) -> None:
        """An ending that cannot be recorded is found again later."""
        try:
            async with self._calls:
                answers = await self._ask(path, polled)
            judged = [(w, self._judge(w, answer)) for w, answer in zip(polled, answers, strict=True)]
            with contextlib.suppress(DatabaseUnavailable):
                if changed := [new for old, new in judged if isinstance(new, Watch) and new != old]:
                    await watches.save_misses(self._ledger, changed)
                if ended := [(watch, ending) for watch, ending in judged if isinstance(ending, Ending)]:
                    await self._end(ended)
        finally:
            self._unanswered.difference_update(watch.key for watch in polled)

    async def _ask(self, path: str, polled: list[Watch]) -> list[Answer]:
        if not path:
            return [NoEnding.SILENT] * len(polled)
        fields = unpack_fields(polled[0].header_fields)
        if path == polled[0].path:
            answers = [await self._lookup.one(path, fields)] * len(polled)
        else:
            by_job = await self._lookup.many(path, {watch.job_id for watch in polled}, fields)
            answers = [by_job[watch.job_id] for watch in polled]
        if answers[0] not in (NoEnding.MISSING, NoEnding.SILENT):
            self._answered_at = self._ledger.now()
        return answers

    def _judge(self, watch: Watch, answer: Answer) -> Ending | Watch:
        """The job's ending, or else its watch as it now stands. No single reading of a clock ends a job."""
        if isinstance(answer, Ending):
            return answer
        now, missing = self._ledger.now(), answer is NoEnding.MISSING
        unseen_since = watch.unseen_since or now
        overdue = now - unseen_since >= _LONGEST_UNSEEN_SECONDS and answer is not NoEnding.UNDER_WAY
        if self._max_age:
            overdue = now - watch.accepted_at >= self._max_age
        if answer is NoEnding.UNDER_WAY and not overdue:
            return watch._replace(misses=0, unseen_since=0)
        # A 404 counts only if the target has been seen to work since the last poll.
        works = watch.polled_at < max(self._answered_at, self._recorder.accepted_at) <= now
        misses = watch.misses + (overdue or (missing and works))
        denied = missing and now - watch.accepted_at > self._timings.new_job_grace
        if misses >= _MISSES_TO_GIVE_UP and (overdue or denied):
            return NOT_FOUND if missing else TIMED_OUT if watch.path else NO_STATUS_URL
        return watch._replace(misses=misses, unseen_since=unseen_since)

    async def _end(self, ended: list[tuple[Watch, Ending]]) -> None:
        self._ended += len(ended)
        await self._ledger.write_grouped(self._recorder.endings, ended)
        for watch, ending in ended:
            if ending in (GONE, NOT_FOUND, TIMED_OUT, NO_STATUS_URL):
                ids = {"correlation_id": watch.correlation, "job_id": watch.job_id}
                log.warning("job_given_up", **ids, reason=ending.error_code)

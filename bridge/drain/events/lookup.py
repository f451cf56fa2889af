"""Asks the target for the status of jobs: one at a time, or in bulk if the target offers that."""

import asyncio
import math
import posixpath
import time
from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import Any

import httpx

from bridge import exact_json
from bridge.drain.domain.body import field_at
from bridge.drain.domain.verdict import Reply, json_object
from bridge.drain.events.endings import GONE, Ending, ending_of, status_of
from bridge.drain.events.timings import EventTimings
from bridge.drain.events.watches import Watch
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.interface import Target
from bridge.drain.target.status_path import offered_path
from bridge.jobs.wire import ErrorCode

_LONGEST_PAUSE = 60


class NoEnding(Enum):
    UNDER_WAY = auto()
    MISSING = auto()  # a 404, which may also come from an app that is stopped
    SILENT = auto()  # no answer, or one without a status


Answer = Ending | NoEnding


class JobLookup:
    def __init__(self, target: Target, settings: BridgeSettings, timings: EventTimings) -> None:
        self.bulk_path: str | None = None
        self._target, self._settings, self._timings = target, settings, timings
        self._resume_at = -math.inf

    @property
    def paused(self) -> bool:
        """Whether a `Retry-After` from the target is still in force."""
        return time.monotonic() < self._resume_at

    def path_for(self, watch: Watch) -> str:
        """The path of the bulk call if that covers the job, or else the job's own."""
        if self.bulk_path and watch.path == f"{posixpath.dirname(self.bulk_path)}/{watch.job_id}":
            return self.bulk_path
        return watch.path or ""

    async def one(self, path: str, fields: Mapping[str, str]) -> Answer:
        reply = await self._call("GET", path, fields)
        job = json_object(reply.content)
        if reply.status == 404 and job.get("code") == ErrorCode.JOB_NOT_FOUND:
            return GONE
        if not reply.succeeded:
            return NoEnding.MISSING if reply.status in (404, 410) else NoEnding.SILENT
        # The bulk call is a POST, so under a rate limit it would take turns from the jobs.
        if "Link" in reply.headers and not self._target.rate_limit.is_set:
            offered = offered_path(httpx.URL(self._settings.target_url), reply.headers, "statuses")
            self.bulk_path = offered or self.bulk_path
        answer = self._answer(job)
        # Many targets answer 202, and nothing more, until the job has ended.
        return NoEnding.UNDER_WAY if answer is NoEnding.SILENT and reply.status == 202 else answer

    async def many(
        self, path: str, job_ids: Collection[str | None], fields: Mapping[str, str]
    ) -> dict[str | None, Answer]:
        reply = await self._call("POST", path, fields, exact_json.dumps({"job_ids": list(job_ids)}))
        jobs = field_at(json_object(reply.content), "jobs") if reply.succeeded else None
        if not isinstance(jobs, list):
            self.bulk_path = None  # until it is offered again
            return dict.fromkeys(job_ids, NoEnding.SILENT)
        known = {str(field_at(job, "job_id")): self._answer(job) for job in jobs}
        return {job_id: known.get(str(job_id), GONE) for job_id in job_ids}

    def _answer(self, job: Any) -> Answer:
        if not status_of(job, self._settings):
            return NoEnding.SILENT
        return ending_of(job, self._settings) or NoEnding.UNDER_WAY

    async def _call(self, method: str, path: str, fields: Mapping[str, str], content: bytes = b"") -> Reply:
        if self.paused:
            return Reply(None)
        try:
            async with asyncio.timeout(self._timings.poll_timeout):
                reply = await self._target.ask(method, path, fields, content)
        except TimeoutError:
            return Reply(None)
        if reply.retry_after and reply.status in (429, 503):
            self._resume_at = time.monotonic() + min(reply.retry_after, _LONGEST_PAUSE)
        return reply

"""A worker's calls to `POST /v1/work`. An outage is logged once, and waited out."""

import asyncio
import os
import random
import secrets
import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence, Set

import msgspec
import structlog

from bridge.jobs.client.connection import QueueConnection, QueueError
from bridge.jobs.encoding import encode
from bridge.worker.reports import Report, Ticket, after_refusal
from bridge.worker.supervisor.unheard_reports import Outbox
from bridge.worker.supervisor.work_session import NEVER_SENT, WorkSession
from bridge.worker.timing import Timing

log = structlog.get_logger()

_LONGEST_PAUSE = 1.0


class _Reply(msgspec.Struct):
    jobs: list[msgspec.Raw]
    lost: list[str]
    unenforced: dict[str, list[str]] = {}


_REPLY_DECODER = msgspec.json.Decoder(_Reply)


class WorkApi:
    """Claimed jobs are returned as JSON, so that no number in their arguments changes on the way."""

    def __init__(self, connection: QueueConnection, queues: Sequence[str] | None, timing: Timing) -> None:
        self._session, self._timing = WorkSession(connection), timing
        name = f"{socket.gethostname()}:{os.getpid()}"
        self.terms: dict[str, object] = {"worker": name, "queues": queues, "lease": timing.lease}
        # Each is named until its leases would have lapsed, since only one of several services knows it.
        self._unanswered: deque[tuple[str, float]] = deque(maxlen=32)
        self._failures = 0

    async def close(self) -> None:
        await self._session.close()

    async def greet(self, declared: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """Waits for the queue, and gives the declared options that it does not enforce.

        A refusal this early means a wrong setting, so it is raised.
        """
        self.terms["kinds"] = list(declared)
        while True:
            try:
                return (await self._call({"declared": declared})).unenforced
            except QueueError as error:
                if error.status_code == 422 and ": unknown field" in str(error):
                    raise QueueError("the queue is older than this worker; upgrade it first", 422) from None
                if not error.transient:
                    raise
                await self._back_off(error)

    async def poll(self, claim: int, suspects: int) -> list[msgspec.Raw]:
        try:
            return (await self._call({"claim": claim, "suspects": suspects, "wait": self._timing.poll})).jobs
        except QueueError as error:
            await self._back_off(error)
            return []

    async def renew(
        self, tickets: Iterable[Ticket], stuck: Set[Ticket], progress: Iterable[bytes] = ()
    ) -> set[str] | None:
        """Gives the ids of the jobs that are no longer ours, or None if the queue did not answer."""
        entries = [{**ticket._asdict(), "stuck": ticket in stuck} for ticket in tickets]
        try:
            async with asyncio.timeout(self._timing.renewal_timeout):
                return set((await self._call({"renew": entries}, progress=progress)).lost)
        except TimeoutError:
            self._note(QueueError("the queue did not answer a renewal in time"))
        except QueueError as error:
            self._note(error)
        return None

    async def report(
        self, outbox: Outbox, taken: list[Report], claim: int = 0, suspects: int = 0
    ) -> list[msgspec.Raw]:
        """Sends reports taken from the outbox, and puts them back if the queue has not heard them."""
        try:
            jobs = (await self._call({"claim": claim, "suspects": suspects}, taken)).jobs
        except QueueError as error:
            if error.status_code in (400, 413, 422) and any(report.ok for report in taken):
                outbox.settle(taken, again=after_refusal(taken, error))
            else:
                await self._back_off(error)
                outbox.settle(taken, again=taken)
            return []
        outbox.settle(taken)
        return jobs

    async def _call(
        self, fields: Mapping[str, object], reports: Sequence[Report] = (), progress: Iterable[bytes] = ()
    ) -> _Reply:
        # Reports and progress are JSON already: the job's process encoded each.
        entries: dict[str, list[bytes]] = defaultdict(list, progress=list(progress))
        for report in reports:
            entries[report.field].append(report.json)
            if report.progress:
                entries["progress"].append(report.progress)
        lists = [b'"%b":[%b]' % (field.encode(), b",".join(each)) for field, each in entries.items() if each]
        call_id, now = secrets.token_hex(8), time.monotonic()
        names = {"call_id": call_id, "unanswered": [each for each, until in self._unanswered if until > now]}
        body = (
            b",".join([encode({**self.terms, **names, **fields}).removesuffix(b"}"), *sorted(lists)]) + b"}"
        )
        try:
            reply = await self._session.post(body, _REPLY_DECODER.decode)
        except QueueError as error:
            if fields.get("claim") and not isinstance(error.__cause__, NEVER_SENT):
                self._unanswered.append((call_id, now + self._timing.lease))
            raise
        if self._failures:
            log.info("queue_available")
            self._failures = 0
        return reply

    def _note(self, error: QueueError) -> None:
        if not self._failures:
            log.warning("queue_unavailable", cause=str(error))
        self._failures += 1

    async def _back_off(self, error: QueueError) -> None:
        self._note(error)
        await asyncio.sleep(min(self._failures / 10, _LONGEST_PAUSE) * random.uniform(0.5, 1))

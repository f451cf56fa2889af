"""A worker's calls to `POST /v1/work`. An outage is logged once, and waited out."""

import asyncio
import contextlib
import os
import random
import secrets
import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence, Set

import httpx
import msgspec
import structlog

from bridge.http_session import HttpSession, NoResponse
from bridge.jobs.client.connection import CONNECT_SECONDS, READ_SECONDS, QueueConnection, QueueError
from bridge.jobs.encoding import encode
from bridge.worker.reports import Report, Ticket, after_refusal
from bridge.worker.supervisor.unheard_reports import UnheardReports
from bridge.worker.timing import Timing

log = structlog.get_logger()

_CALL_SECONDS = 300  # ends a large upload that has stalled, which no other timeout does
_REFUSED = (400, 413, 422)  # for something in the body, so that a repeat would be refused too


class _Reply(msgspec.Struct):
    jobs: list[msgspec.Raw]
    lost: list[str]
    answers: list[msgspec.Raw] = []
    unenforced: dict[str, list[str]] = {}


_REPLY_DECODER = msgspec.json.Decoder(_Reply)


class WorkApi:
    """Claimed jobs are returned as JSON, so that no number in their arguments changes on the way."""

    def __init__(self, connection: QueueConnection, queues: Sequence[str] | None, timing: Timing) -> None:
        self._connection, self._timing = connection, timing
        self._url = httpx.URL(f"{str(connection.url).rstrip('/')}/v1/work")
        self._session = HttpSession(
            self._url, _CALL_SECONDS, connect_seconds=CONNECT_SECONDS, silence_seconds=READ_SECONDS
        )
        name = f"{socket.gethostname()}:{os.getpid()}"
        self.terms: dict[str, object] = {"worker": name, "queues": queues, "lease": timing.lease}
        # The ids of claims whose answers never came. Only the service that made a claim can undo it, and
        # there may be several, so each id is sent with every call until its leases would have lapsed.
        self._unanswered: deque[tuple[str, float]] = deque(maxlen=32)
        self._in_outage = False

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
        self, unheard: UnheardReports, taken: list[Report], claim: int = 0, suspects: int = 0
    ) -> list[msgspec.Raw]:
        """Sends reports taken from `unheard`, and puts them back if the queue has not heard them."""
        try:
            jobs = (await self._call({"claim": claim, "suspects": suspects}, taken)).jobs
        except QueueError as error:
            if error.status_code in _REFUSED and any(report.ok for report in taken):
                unheard.settle(taken, again=after_refusal(taken, error))
            else:
                await self._back_off(error)
                unheard.settle(taken, again=taken)
            return []
        unheard.settle(taken)
        return jobs

    async def ask(self, asks: list[bytes]) -> list[bytes]:
        """Gives an answer for each, however long that takes. A refused call is halved, to find the cause."""
        while True:
            try:
                return list(map(bytes, (await self._call({}, asks=asks)).answers))
            except QueueError as error:
                if error.status_code not in _REFUSED:
                    await self._back_off(error)
                elif half := len(asks) // 2:
                    return await self.ask(asks[:half]) + await self.ask(asks[half:])
                else:
                    refusal = {"detail": str(error), "code": error.status_code, "error_code": error.code}
                    return [encode({"refused": refusal})]

    async def sign_off(self) -> None:
        """It is only a courtesy, so it does not hold up the exit for long."""
        with contextlib.suppress(TimeoutError, QueueError):
            async with asyncio.timeout(self._timing.sign_off):
                await self._call({"leaving": True})

    async def _call(
        self, fields: Mapping[str, object], reports: Sequence[Report] = (), **lists_of: Iterable[bytes]
    ) -> _Reply:
        # The entries of these lists are JSON already: the job's process encoded each.
        entries = defaultdict(list, {field: list(each) for field, each in lists_of.items()})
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
            reply = await self._post(body)
        except QueueError as error:
            never_sent = isinstance(error.__cause__, NoResponse) and not error.__cause__.sent
            if fields.get("claim") and not never_sent:
                self._unanswered.append((call_id, now + self._timing.lease))
            raise
        if self._in_outage:
            log.info("queue_available")
            self._in_outage = False
        return reply

    async def _post(self, body: bytes) -> _Reply:
        try:
            response = await self._session.send(
                "POST", self._url, await self._connection.headers_async(), body
            )
            if response.error:
                raise NoResponse(response.error)
        except NoResponse as error:
            raise self._connection.unreachable(error, str(error)) from error
        return self._connection.read(
            response.status, response.headers, response.content, _REPLY_DECODER.decode
        )

    def _note(self, error: QueueError) -> None:
        if not self._in_outage:
            log.warning("queue_unavailable", cause=str(error))
        self._in_outage = True

    async def _back_off(self, error: QueueError) -> None:
        self._note(error)
        await asyncio.sleep(self._timing.retry_pause * random.uniform(0.5, 1))

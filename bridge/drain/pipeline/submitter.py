"""Step 2: reads a message, claims its correlation, POSTs it and records the verdict."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import structlog
from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.message import RequestReader, swells
from bridge.drain.domain import splitting
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.request import Part, Request
from bridge.drain.domain.verdict import IN_FLIGHT, WITHHELD, Outcome, Reply, Verdict, judge
from bridge.drain.ledger.claims import Claims, CorrelationClaim
from bridge.drain.pipeline.metrics import Metrics
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.spans import MessageSpans
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.bulk import REQUESTS_PER_POST, BulkPoster, Unanswered
from bridge.drain.target.client import TargetClient
from bridge.drain.target.interface import Target

log = structlog.get_logger()

Waiting = Callable[[], contextlib.AbstractContextManager[None]]

_POLL_SECONDS = 0.25
# More would only queue for the ledger, and hold up its other writers, such as the publisher of events.
_MOST_BEFORE_POSTS = 600
_MOST_SWOLLEN = 4  # gzip bodies that are large once unpacked; the others wait as they came
_CUT_SHORT = Verdict(Outcome.FAILED, "the bridge stopped before the answer", unknown=True)


class Submitter:
    def __init__(
        self,
        settings: BridgeSettings,
        reader: RequestReader,
        claims: Claims,
        target: Target,
        intake: Intake,
        notifier: Notifier,
        spans: MessageSpans | None,
    ) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self.metrics, self.read, self.concurrency = Metrics(intake), reader.read, settings.concurrency
        self._settings, self._claims, self._target, self._intake = settings, claims, target, intake
        self._spans, self._notifier, self._under_way = spans, notifier, intake.gate.under_way
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._room_to_swell = asyncio.Semaphore(max(1, min(_MOST_SWOLLEN, settings.concurrency // 2)))
        self._bulk = None
        if isinstance(target, TargetClient):
            self._bulk = BulkPoster(target, settings.bulk_url, self._slots, self._may_post_bulk)
        self.rate_limit = target.rate_limit
        self.rate_limit.listeners.add(notifier.fire)
        self._recording = 0  # how many POSTs have ended, and await the ledger
        self._claimed: dict[str, tuple[CorrelationClaim, asyncio.Event]] = {}
        self._limits: set[asyncio.Timeout] = set()
        self._deadline: float | None = None
        self.latest_failure: tuple[Reply, bytes] | None = None  # with the body that was sent

    @property
    def full(self) -> bool:
        return self._slots.locked()

    @property
    def requests_per_post(self) -> int:
        return REQUESTS_PER_POST if self._bulk and self._bulk.is_on else 1

    def room_before_posts(self, undecided: int) -> int:
        """How many more messages may wait for a POST. Of the `undecided`, some have had theirs started."""
        most = _MOST_BEFORE_POSTS
        if self.rate_limit.is_set:  # the others wait on the bus, where that costs no delivery
            most = min(most, self.rate_limit.free * self.requests_per_post)
        return most - max(0, undecided - len(self._under_way) - self._recording)

    async def decide(
        self, message: Message, waiting: Waiting, *, probe: bool = False, peeked: bool = False
    ) -> Verdict:
        """Returns the verdict. If it must wait for another message, it goes on inside `waiting()`."""
        limit = asyncio.timeout_at(self._deadline)
        try:
            async with limit:
                self._limits.add(limit)
                if not swells(message):
                    return await self._decide(message, waiting, probe, peeked)
                with waiting():
                    async with self._room_to_swell:
                        if not self._intake.lets_post(probe=probe):
                            return WITHHELD
                        return await self._decide(message, contextlib.nullcontext, probe, peeked)
        except TimeoutError:
            return WITHHELD
        finally:
            self._limits.discard(limit)

    async def _decide(self, message: Message, waiting: Waiting, probe: bool, peeked: bool) -> Verdict:
        request = await self.read(message)
        verdict = await self.submit(request, probe=probe, peeked=peeked)
        if verdict.outcome is Outcome.IN_FLIGHT:
            # It stays inside, or credit would come and go, and messages would be refused on arrival.
            with waiting():
                while verdict.outcome is Outcome.IN_FLIGHT:
                    await self.wait_for(request)
                    verdict = await self.submit(request, probe=probe, peeked=peeked)
        return verdict

    async def decide_received(self, message: Message, waiting: Waiting, *, probe: bool = False) -> Verdict:
        """Decides a message that has just been received. The window follows the time that takes."""
        intake = self._intake
        quick_until = intake.clock() + intake.timings.quick_verdict
        verdict = await self.decide(message, waiting, probe=probe)
        if not intake.gate.is_shut:
            intake.window.follow_verdict(
                self.requests_per_post, quick=verdict.completes and intake.clock() < quick_until
            )
        return verdict

    def cut_short(self, seconds: float) -> None:
        """Makes every `decide` that has not finished within `seconds` return WITHHELD."""
        self._deadline = self._intake.clock() + seconds
        for limit in self._limits:
            limit.reschedule(self._deadline)

    async def submit(self, request: Request, *, probe: bool = False, peeked: bool = False) -> Verdict:
        """Tries once. After IN_FLIGHT, `wait_for` the request and submit it again.

        A probe passes a shut gate. A peeked message is logged and counted only if it is POSTed.
        """
        if not self._intake.lets_post(probe=probe):
            return WITHHELD
        if request.id in self._claimed:
            return IN_FLIGHT
        try:
            claim = await self._claims.claim(request, peeked=peeked)
        except DatabaseUnavailable as error:
            self._intake.lose_ledger(str(error))
            return WITHHELD
        if not isinstance(claim, CorrelationClaim):
            verdict = claim
        elif self._spans:
            verdict = await self._spans.around(claim, lambda traced: self._post_and_record(traced, probe))
        else:
            verdict = await self._post_and_record(claim, probe)
        undecided = verdict.outcome in (Outcome.IN_FLIGHT, Outcome.WITHHELD)
        if not undecided and (isinstance(claim, CorrelationClaim) or not peeked):
            self._report(request, verdict, peeked)
            if self._spans and verdict is claim:
                self._spans.add_unposted(request, verdict)
        return verdict

    async def wait_for(self, request: Request) -> None:
        if claimed := self._claimed.get(request.id):
            await claimed[1].wait()
        else:
            await asyncio.sleep(_POLL_SECONDS)

    async def renew_claims(self) -> None:
        """Renews the claims of the POSTs under way, until it is cancelled."""
        while True:
            await asyncio.sleep(self._intake.timings.claim_lease / 4)
            if self._claimed:
                with contextlib.suppress(DatabaseUnavailable):
                    await self._claims.renew([claim for claim, _ in self._claimed.values()])

    def close(self) -> None:
        if self._bulk:
            self._bulk.close()

    async def _post_and_record(self, claim: CorrelationClaim, probe: bool) -> Verdict:
        ended = asyncio.Event()
        self._claimed[claim.request.id] = (claim, ended)
        try:
            verdict = await (self._post_parts if claim.request.parts else self._post)(claim, probe)
            return verdict if await self._record(claim, verdict) else IN_FLIGHT
        finally:
            self._claimed.pop(claim.request.id, None)
            ended.set()

    async def _post_parts(self, claim: CorrelationClaim, probe: bool) -> Verdict:
        """A session's jobs are POSTed one by one, since a session promises order."""
        request, in_order = splitting.following(claim.request, claim.made), self._settings.sessions
        parts = splitting.parts_to_post(request, claim.made, claim.past.tries, in_order=in_order)
        verdicts: dict[str, Verdict] = {}
        ended = False

        async def post_each(waiting: Iterator[Part], probe: bool = False) -> None:
            nonlocal ended
            while not ended and (part := next(waiting, None)):
                own = splitting.request_for(request, part)
                share = replace(claim, request=own, fence=claim.fence + part.name, part=part)
                verdicts[part.name] = verdict = await self._post(share, probe)
                ended |= splitting.ends_the_try(verdict, in_order=in_order)
                await self._record(share, verdict)

        waiting = iter(parts)
        at_once = 1 if in_order else max(self.concurrency, self.requests_per_post)
        try:
            if probe:  # only one passes a shut gate, and the others follow if that opens it
                await post_each(islice(waiting, 1), probe)
            async with asyncio.TaskGroup() as group:
                for _ in parts[:at_once]:
                    group.create_task(post_each(waiting))
        except asyncio.CancelledError:
            await self._record(claim, _CUT_SHORT, retry=False)
            raise
        return splitting.joint_verdict(request, verdicts, claim.past)

    async def _post(self, claim: CorrelationClaim, probe: bool) -> Verdict:
        request, past, verdict, reply = claim.request, claim.past, WITHHELD, None
        try:
            if isinstance(answer := await self._send_in_bulk(claim, probe), Reply):
                reply = answer
            else:
                if answer.may_have_job:  # the bulk POST counts as an earlier one whose answer was lost
                    past, verdict = replace(past, unknown=True), replace(WITHHELD, unknown=True)
                reply = await self._send_alone(claim, probe)
            if reply:
                verdict = judge(reply, past, self._settings.hold_statuses, own_key=request.has_own_key)
        except asyncio.CancelledError:
            verdict = _CUT_SHORT if verdict.unknown or claim.fence in self._under_way else WITHHELD
            await self._record(claim, verdict, retry=False)  # the next try need not wait for the lease
            raise
        finally:
            if (started := self._under_way.get(claim.fence)) is not None:
                self._intake.gate.post_ended(claim.fence, verdict, first_try=not claim.past.tries)
        if reply and verdict.outcome is Outcome.FAILED:
            self.latest_failure = (reply, request.content)
        if reply and started is not None:
            self.metrics.post_seconds.observe(self._intake.clock() - started)
        return verdict

    async def _send_in_bulk(self, claim: CorrelationClaim, probe: bool) -> Reply | Unanswered:
        def start() -> None:
            self._intake.gate.post_started(claim.fence)
            self._notifier.fire()  # `room_before_posts` has grown

        # A request that has failed before may be what breaks a whole bulk POST.
        if probe or claim.past.tries or claim.request.deliveries or not (self._bulk and self._bulk.is_on):
            return Unanswered()
        if isinstance(answer := await self._bulk.post(claim.request, start), Unanswered):
            self._under_way.pop(claim.fence, None)
        return answer

    async def _send_alone(self, claim: CorrelationClaim, probe: bool) -> Reply | None:
        """Checks the gate again, because it may have shut while the request waited."""
        async with self._slots, self.rate_limit.turn() as turn:
            if not self._intake.lets_post(probe=probe):
                return None
            self._intake.gate.post_started(claim.fence)
            reply = await self._target.post(claim.request, turn)
        if self._bulk:
            self._bulk.learn_from(reply)
        return reply

    def _may_post_bulk(self) -> bool:
        """Messages that waited for a turn outlast a pause or a stop, or they would lose a delivery."""
        intake = self._intake
        return intake.open or (self.rate_limit.is_set and intake.synced and not intake.gate.is_shut)

    async def _record(self, claim: CorrelationClaim, verdict: Verdict, *, retry: bool = True) -> bool:
        """Retries until the ledger is back, because forgetting an answer would mean a second POST."""
        while True:
            self._recording += 1
            try:
                return await self._claims.record(claim, verdict)
            except DatabaseUnavailable as error:
                self._intake.lose_ledger(str(error))
            finally:
                self._recording -= 1
            if not retry:
                return False
            await asyncio.sleep(1)

    def _report(self, request: Request, verdict: Verdict, peeked: bool) -> None:
        self.outcomes[verdict.outcome] += 1
        self.metrics.outcome(verdict.outcome, verdict.reason_label).inc()
        if verdict.outcome is not Outcome.FAILED and not peeked:
            self.metrics.message_age_seconds.observe(max(0, time.time() - request.enqueued_ms / 1000))
        facts = {"message_id": request.message_id, "job_id": verdict.job_id, "reason": verdict.reason}
        shown = {name: value for name, value in (facts | {"probe": peeked}).items() if value}
        write = log.info if verdict.completes else log.warning
        write(verdict.outcome.value, correlation_id=request.correlation, **shown)

"""POSTs dead letters through the ledger, straight from their queue.

Sending them again would not do: duplicate detection drops a resend, and a topic copies it to everyone.
"""

import asyncio
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.bridge_state import read_bridge_state as read_deployment
from bridge.admin.dead_letters.sweep import Sweep
from bridge.admin.message_summary import Advance, text_property
from bridge.admin.message_summary import MessageSummary as Letter
from bridge.admin.time_formats import format_duration as span
from bridge.drain.gate import Notice
from bridge.drain.ledger.standing import read_rows
from bridge.drain.parts import Parts
from bridge.drain.request import Request, key_of, read_request
from bridge.drain.verdict import CONFLICT, WITHHELD, Outcome, Verdict
from bridge.errors import BridgeError

_FAILURES_TO_STOP = 25  # in a row; fewer may well be bad messages, which dead letters often are
_PATIENCE_SECONDS = 300  # with a target that only says 429


@dataclass
class Replayed:
    selected: int
    accepted: int = 0
    duplicates: int = 0
    removed: int = 0
    kept: dict[str, int] = field(default_factory=Counter)  # by what went wrong this time
    examples: dict[str, str] = field(default_factory=dict)  # a description for each of those
    stopped: str | None = None  # why it ended early


class Replay:
    def __init__(self, parts: Parts, letters: list[Letter], advance: Advance, *, as_new: bool) -> None:
        self._parts, self._as_new = parts, as_new
        self._result = Replayed(len(letters))
        numbers = (letter.sequence_number for letter in letters)
        self._sweep = Sweep(parts.bus, numbers, advance, self._decide)
        self._slots = asyncio.Semaphore(parts.settings.concurrency)
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failures, self._answered_at = 0, time.monotonic()
        self._ledger_known = False

    async def run(self) -> Replayed:
        self._ledger_known = (await read_deployment(self._parts.ledger)).known
        self._parts.gate.hear(Notice())  # an operator's replay is not held by a pause
        try:
            async with asyncio.TaskGroup() as group:
                duties = (self._parts.submitter.keep_claims(), self._watch_ledger())
                beside = [group.create_task(duty) for duty in duties]
                await self._sweep.run()
                for task in beside:
                    task.cancel()
        except* BridgeError as errors:
            self._stop(str(errors.exceptions[0]))
        self._result.removed = self._sweep.removed
        return self._result

    async def _watch_ledger(self) -> None:
        """A submit outlasts any outage of the ledger, which an operator would not wait for."""
        await self._parts.pulse.until(lambda: self._parts.gate.ledger_error)
        raise BridgeError(f"BRIDGE_DATABASE_URL: {self._parts.gate.ledger_error}")

    async def _decide(self, message: Message) -> bool:
        async with self._turns[message.session_id or message.sequence_number], self._slots:
            verdict = await self._judge(message)
        result = self._result
        result.accepted += verdict.outcome is Outcome.ACCEPTED
        result.duplicates += verdict.outcome is Outcome.DUPLICATE
        if not verdict.completes and verdict is not WITHHELD:
            result.kept[verdict.reason] += 1
            result.examples.setdefault(verdict.reason, verdict.description)
        return verdict.completes

    async def _judge(self, message: Message) -> Verdict:
        request = await self._parts.submitter.read(message)
        conflicted = text_property(message, "DeadLetterReason") == CONFLICT.reason
        # A ledger other than the bridge's would see no conflict, and let a second job through.
        presumed = conflicted and (self._as_new or not self._ledger_known)
        verdict = CONFLICT if presumed else await self._submit(request)
        if verdict is CONFLICT and self._as_new:
            return await self._submit(await self._as_new_request(message, request))
        return verdict

    async def _as_new_request(self, message: Message, request: Request) -> Request:
        """Its correlation is made from the old one, the body and the Subject, so a second replay finds it."""
        plain = self._renamed(message, request.correlation, request.key)
        if not request.subject:
            return plain
        # Replays that revision 1 recorded left the Subject out of the name.
        rows = await self._parts.ledger.read(lambda connection: read_rows(connection, [plain.id], lock=False))
        if any(row.may_have_job and row.matches(plain) for row in rows.values()):
            return plain
        return self._renamed(message, request.correlation, key_of(request.key, request.subject))

    def _renamed(self, message: Message, correlation: str, digest: str) -> Request:
        message.correlation_id = f"{correlation[:400]}~{digest[:16]}"
        settings = self._parts.settings
        by_envelope = settings.model_copy(update={"correlation_from": ("correlation_id",)})
        return read_request(message, settings.scope, by_envelope)

    async def _submit(self, request: Request) -> Verdict:
        submitter, gate = self._parts.submitter, self._parts.gate
        while not self._result.stopped:
            verdict = await submitter.submit(request, probe=True)
            if verdict.outcome is Outcome.IN_FLIGHT:
                await submitter.wait_for(request)
            elif verdict is WITHHELD or (verdict.throttled and verdict.status == 429):
                await self._wait_out(max(1, gate.retry_after))
            else:
                self._note(verdict)
                return verdict
        return WITHHELD

    async def _wait_out(self, seconds: float) -> None:
        if time.monotonic() + seconds > self._answered_at + _PATIENCE_SECONDS:
            self._stop(f"the target takes no more requests for {span(seconds)} at least")
        await self._parts.pulse.until(lambda: self._result.stopped, seconds)

    def _note(self, verdict: Verdict) -> None:
        if verdict.from_target:
            self._failures, self._answered_at = 0, time.monotonic()
        elif verdict.outcome is Outcome.FAILED:
            self._failures += 1
            if self._failures >= _FAILURES_TO_STOP or verdict.throttled:
                self._stop(f"the target seems to be down ({verdict.reason}); `sbridge doctor` checks it")

    def _stop(self, why: str) -> None:
        self._result.stopped = self._result.stopped or why
        self._sweep.stop()
        self._parts.pulse.fire()

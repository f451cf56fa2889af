"""Replays dead letters: POSTs them through the ledger, straight from the dead-letter queue.

Sending them to the bus again would not work: duplicate detection drops a resend, and a topic copies it to
every subscription.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakValueDictionary

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.audit_trail import audited_removal
from bridge.admin.bridge_state import read_bridge_state
from bridge.admin.dead_letters.backup import back_up
from bridge.admin.dead_letters.editing import edited_request
from bridge.admin.dead_letters.sweep import Removal, Sweep
from bridge.admin.diagnosis import cause_of
from bridge.admin.ledger_access import existing_ledger, unused_ledger_warning
from bridge.admin.message_summary import MessageSummary, text_property
from bridge.admin.place import Place, dead_letters_at
from bridge.admin.progress import no_progress
from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import as_plain_values
from bridge.drain.domain.gate import SharedState
from bridge.drain.domain.request import Request, key_of
from bridge.drain.domain.troubles import Trouble, code_of
from bridge.drain.domain.verdict import CONFLICT, WITHHELD, Outcome, Verdict
from bridge.drain.ledger.claims import read_rows
from bridge.drain.ledger.store import OlderLedger
from bridge.drain.runtime.route import Route, open_route
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError
from bridge.time_formats import format_duration

_FAILURES_TO_STOP = 25  # in a row; fewer may well be bad messages, which dead letters often are
_HOLDUP_SECONDS = 0.25
_PATIENCE_SECONDS = 300  # how long to wait for a target that answers only 429


@dataclass
class Replayed:
    selected: int
    accepted: int = 0
    duplicates: int = 0
    ignored: int = 0  # by a rule
    removed: int = 0
    kept: dict[str, int] = field(default_factory=Counter)  # by what went wrong this time
    examples: dict[str, str] = field(default_factory=dict)  # a description for each of those
    stopped: str | None = None  # why it ended early
    backup: Path | None = None  # of the original, if its body was replaced
    job_id: str | None = None  # if just one dead letter was selected


async def audited_replay(
    settings: BridgeSettings,
    letters: Sequence[MessageSummary],
    backup: Path,
    removal: Removal,
    *,
    as_new: bool,
    body: bytes | None,
) -> Replayed:
    """A `body` replaces that of the one dead letter, whose original is then saved to `backup`."""
    action = f"{'' if body is None else 'edit and '}replay{' as new' if as_new else ''}"
    async with audited_removal(settings, action, letters, removal):
        if body is None:
            return await replay(settings, [each.place for each in letters], removal, as_new=as_new)
        return await _replay_edited(settings, letters[0].place, body, backup, removal, as_new=as_new)


async def replay(
    settings: BridgeSettings,
    places: Collection[Place],
    removal: Removal | None = None,
    *,
    as_new: bool = False,
) -> Replayed:
    """After a stop, the POSTs under way finish and are recorded, and the other dead letters stay."""
    async with open_route(settings) as route:
        return await _Replay(route, places, removal or Removal(), as_new).run()


async def _replay_edited(
    settings: BridgeSettings, place: Place, body: bytes, backup: Path, removal: Removal, *, as_new: bool
) -> Replayed:
    """Saves the original, and replays it with `body`. It raises, and changes nothing, if that is unusable."""
    async with Bus(settings) as bus:
        async for message in dead_letters_at(bus, [place]):
            if problem := edited_request(message, body, settings).problem:
                raise BridgeError(f"the new body cannot be replayed: {problem}")
    if not await back_up(settings, [place], backup, removal, no_progress):
        return Replayed(1, stopped=removal.stopped or "it is no longer in the dead-letter queue")
    async with open_route(settings) as route:
        result = await _Replay(route, [place], removal, as_new, body).run()
    if result.accepted or result.duplicates or result.ignored:
        return replace(result, backup=backup)
    await asyncio.to_thread(backup.unlink)  # the original is still where it was
    return result


async def replay_warning(settings: BridgeSettings) -> str | None:
    """What an operator should know first, if this ledger may not be the bridge's."""
    try:
        async with existing_ledger(settings) as ledger:
            if (await read_bridge_state(ledger)).known:
                return None
    except OlderLedger:
        return "the replay migrates the ledger, and an older bridge cannot start on it afterwards"
    return f"only the Idempotency-Key prevents a second job, as {unused_ledger_warning(settings)}"


class _Replay:
    def __init__(
        self,
        route: Route,
        places: Collection[Place],
        removal: Removal,
        as_new: bool,
        body: bytes | None = None,
    ) -> None:
        self._route, self._removal, self._as_new, self._body = route, removal, as_new, body
        self._result = Replayed(len(places))
        self._sweep = Sweep(route.bus, places, removal, self._decide)
        self._slots = asyncio.Semaphore(route.settings.concurrency)
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._failures, self._answered_at = 0, time.monotonic()
        self._ledger_known = False
        self._failure: Verdict | None = None  # of the latest try, if that was throttled

    async def run(self) -> Replayed:
        self._ledger_known = (await read_bridge_state(self._route.ledger)).known
        self._route.intake.sync(SharedState())  # an operator's replay is not held by a pause
        try:
            async with asyncio.TaskGroup() as group:
                background = (
                    self._route.submitter.renew_claims(),
                    self._watch_ledger(),
                    self._tell_holdups(),
                )
                beside = [group.create_task(work) for work in background]
                await self._sweep.run()
                for task in beside:
                    task.cancel()
        except* BridgeError as errors:
            self._removal.fail(str(errors.exceptions[0]))
        self._result.removed, self._result.stopped = self._removal.removed, self._removal.stopped
        return self._result

    async def _watch_ledger(self) -> None:
        """Ends the replay if the ledger is lost. A submit would otherwise wait for as long as that lasts."""
        await self._route.notifier.until(lambda: self._route.intake.ledger_error)
        raise BridgeError(f"BRIDGE_DATABASE_URL: {self._route.intake.ledger_error}")

    async def _tell_holdups(self) -> None:
        told, gate = None, self._route.intake.gate
        while True:
            await asyncio.sleep(_HOLDUP_SECONDS)
            failure = gate.present_failure or self._failure
            if (holdup := self._cause(failure) if failure else None) != told:
                self._removal.on_holdup(told := holdup)

    def _cause(self, failure: Verdict) -> str:
        return str(cause_of(Trouble(code_of(failure), failure.reason), self._route.settings))

    async def _decide(self, message: Message) -> bool:
        turn = self._turns.setdefault(message.session_id or message.sequence_number, asyncio.Lock())
        async with turn, self._slots:
            verdict = await self._verdict_for(message)
        result = self._result
        result.accepted += verdict.outcome is Outcome.ACCEPTED
        result.duplicates += verdict.outcome is Outcome.DUPLICATE
        result.ignored += verdict.outcome is Outcome.IGNORED
        if not verdict.completes and (verdict.outcome is not Outcome.WITHHELD or verdict.not_due):
            result.kept[verdict.reason] += 1
            failed = verdict.outcome is Outcome.FAILED
            result.examples.setdefault(
                verdict.reason, self._cause(verdict) if failed else verdict.description
            )
        if verdict.completes and result.selected == 1:
            result.job_id = verdict.job_id
        return verdict.completes

    async def _verdict_for(self, message: Message) -> Verdict:
        if self._body is None:
            request = await self._route.submitter.read(message)
        else:
            request = edited_request(message, self._body, self._route.settings)
        conflicted = text_property(message, "DeadLetterReason") == CONFLICT.reason
        # A ledger other than the bridge's would see no conflict, and let a second job through.
        presumed = conflicted and (self._as_new or not self._ledger_known)
        verdict = CONFLICT if presumed else await self._submit(request)
        if verdict.outcome is Outcome.CONFLICT and self._as_new:
            new = await self._as_new_request(message, request)
            verdict = await self._submit(replace(new, instead_of=request.id))
        if verdict.earlier_body and self._body is not None:
            exists = f"the job {verdict.job_id}" if verdict.job_id else "a job"
            return Verdict(Outcome.CONFLICT, "JobExists", f"{exists} exists, with an earlier body")
        return verdict

    async def _as_new_request(self, message: Message, request: Request) -> Request:
        """Derives a new correlation from the old one, the body and the Subject, so a rerun gets the same."""
        old = request.dedupe_id or request.correlation
        plain = self._renamed(message, old, request.key)
        if not (properties := request.properties_digest.rstrip("+")):
            return plain
        # Replays that revision 1 recorded left the Subject out of the name.
        rows = await self._route.ledger.read(lambda connection: read_rows(connection, [plain.id], lock=False))
        if any(row.may_have_job and row.matches(plain) for row in rows.values()):
            return plain
        return self._renamed(message, old, key_of(request.key, properties))

    def _renamed(self, message: Message, correlation: str, digest: str) -> Request:
        settings, plain = self._route.settings, as_plain_values(message)
        if self._body is not None:
            plain = replace(plain, content=self._body)
        return settings.mapper.request(plain, settings.scope, f"{correlation[:400]}~{digest[:16]}")

    async def _submit(self, request: Request) -> Verdict:
        submitter = self._route.submitter
        while not self._removal.stopped:
            verdict = await submitter.submit(request, probe=True)
            self._failure = verdict if verdict.throttled else None
            if verdict.outcome is Outcome.IN_FLIGHT:
                await submitter.wait_for(request)
            elif verdict.outcome is Outcome.WITHHELD or (verdict.throttled and verdict.status == 429):
                await self._wait_out(max(1, verdict.retry_after or 0))
            else:
                self._count_failures(verdict)
                return verdict
        return WITHHELD

    async def _wait_out(self, seconds: float) -> None:
        if time.monotonic() + seconds > self._answered_at + _PATIENCE_SECONDS:
            self._removal.fail(f"the target takes no more requests for {format_duration(seconds)} at least")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._removal.stop.wait(), seconds)

    def _count_failures(self, verdict: Verdict) -> None:
        if verdict.from_target:
            self._failures, self._answered_at = 0, time.monotonic()
        elif verdict.outcome is Outcome.FAILED:
            self._failures += 1
            if self._failures >= _FAILURES_TO_STOP or verdict.throttled:
                self._removal.fail(self._cause(verdict))

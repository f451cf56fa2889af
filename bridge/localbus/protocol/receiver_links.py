"""The links that serve a client's receiver: credit, deliveries, settlement and accepting a session."""

import asyncio
from functools import partial

from bridge.localbus.amqp import definitions as amqp
from bridge.localbus.amqp.values import Symbol, expect
from bridge.localbus.entities.base import BaseEntity
from bridge.localbus.entities.session_queue import LOCK_LOST, SessionLock, SessionQueue
from bridge.localbus.errors import NotAllowed, SessionLockLost, TimedOut, Unsupported
from bridge.localbus.protocol.channel import Channel
from bridge.localbus.protocol.links import OutgoingLink

SESSION_FILTER = Symbol("com.microsoft:session-filter")
_SESSION_WAIT_MS = 60_000  # when the client names no timeout
_TICKS_AT_1970, _TICKS_PER_SECOND = 621_355_968_000_000_000, 10_000_000  # .NET's clock


def filters(request: amqp.Attach) -> dict[object, object]:
    return (request.source and request.source.filter) or {}


class ReceiverLink(OutgoingLink):
    """When it ends, the messages that it locked stay locked until they expire."""

    def __init__(self, channel: Channel, request: amqp.Attach, path: str) -> None:
        super().__init__(channel, request, path)
        self._entity: BaseEntity | None = None
        self._pending_receives = 0
        self._woken = False

    def open(self) -> None:
        if isinstance(self._watch(), SessionQueue):
            raise NotAllowed(
                "It is not possible for an entity that requires sessions "
                "to create a non-sessionful message receiver."
            )
        self.attach()

    def on_credit(self, *, drain: bool) -> None:
        """Only `drain` cancels pending receives. Without it they go on locking messages, which then wait."""
        self._pending_receives = self.credit if drain else max(self._pending_receives, self.credit)
        self._serve()
        if drain:
            self._pending_receives = 0

    def end(self, *, orderly: bool) -> None:
        super().end(orderly=orderly)
        if self._entity:
            self._entity.watchers.pop(self, None)

    def _watch(self) -> BaseEntity:
        self.context.permissions.require("Listen")
        self.context.throttle.admit("attach")
        self._entity = self.context.namespace.receivable(self.path)
        self._entity.watchers[self] = self._wake
        return self._entity

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            asyncio.get_running_loop().call_soon(self._serve)

    def _serve(self) -> None:
        self._woken = False
        if self._entity and not self.ended and not self.context.writer.closing:
            self._entity.apply_elapsed_time()
            self._deliver(self._entity)

    def _deliver(self, entity: BaseEntity, session_id: str | None = None) -> None:
        delete = self.request.snd_settle_mode == amqp.SETTLED
        while self._pending_receives and (lock := entity.take(session_id, delete=delete)):
            self._pending_receives -= 1
            self.context.throttle.count("receive")
            settle = None if delete else partial(_settle, entity, lock.token)
            self.deliver(lock.token, lock.entry.encode(None if delete else lock), settle)
            entity.watchers[self] = entity.watchers.pop(self)  # the other receivers go first next time


class SessionReceiverLink(ReceiverLink):
    """Attaches once it has a session. An orderly end frees the session; a cut connection does not."""

    _queue: SessionQueue
    _session: SessionLock | None = None
    _timer: asyncio.TimerHandle | None = None

    def open(self) -> None:
        if not isinstance(queue := self._watch(), SessionQueue):
            raise NotAllowed(
                "A sessionful message receiver cannot be created on an entity that does not require sessions."
            )
        self._queue = queue
        named = filters(self.request)[SESSION_FILTER]
        self._accept(None if named is None else expect(named, str))
        if not self._session:
            wait = expect((self.request.properties or {}).get("com.microsoft:timeout", _SESSION_WAIT_MS), int)
            timed_out = TimedOut("No session became available in time.")
            self._timer = asyncio.get_running_loop().call_later(wait / 1000, self.detach, timed_out)

    def end(self, *, orderly: bool) -> None:
        super().end(orderly=orderly)
        if self._timer:
            self._timer.cancel()
        if self._session and orderly:
            self._queue.close_session(self._session)

    def _accept(self, session_id: str | None) -> None:
        self._session = self._queue.accept(session_id, self.request.name)
        if not self._session:
            return
        if self._timer:
            self._timer.cancel()
        address = expect(self.request.source, amqp.SourceTerminus).address
        until = _TICKS_AT_1970 + int(self._session.until * _TICKS_PER_SECOND)
        self.attach(
            source=amqp.SourceTerminus(address=address, filter={SESSION_FILTER: self._session.session_id}),
            properties={Symbol("com.microsoft:locked-until-utc"): until},
        )

    def _deliver(self, entity: BaseEntity, session_id: str | None = None) -> None:
        if not self._session:
            self._accept(None)
        elif self._queue.holds(self._session):
            super()._deliver(entity, self._session.session_id)
        elif self._pending_receives and self._queue.has_ready(self._session.session_id):
            # A receiver that only waits is not told that its lock has expired, as Microsoft's tests show.
            self.detach(SessionLockLost(LOCK_LOST))


def _settle(entity: BaseEntity, token: bytes, outcome: amqp.Outcome) -> None:
    entity.apply_elapsed_time()
    match outcome:
        case amqp.AcceptedOutcome():
            entity.complete(token)
        case amqp.ReleasedOutcome():
            entity.release(token)
        case amqp.ModifiedOutcome(undeliverable_here=True):
            raise Unsupported("The local bus does not defer messages.")
        case amqp.ModifiedOutcome(message_annotations=properties):
            entity.abandon(token, properties or {})
        case amqp.RejectedOutcome(error=error):
            info = (error and error.info) or {}
            entity.dead_letter(token, {name: value for name, value in info.items() if value is not None})

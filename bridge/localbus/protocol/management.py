"""Answers the requests that clients send to `$cbs` and to an entity's `$management` node."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar
from uuid import UUID

from bridge.localbus.amqp.composite import unpack
from bridge.localbus.amqp.decoding import decode
from bridge.localbus.amqp.definitions import Properties
from bridge.localbus.amqp.encoding import describe
from bridge.localbus.amqp.values import Array, Described, Int, Symbol, Timestamp, expect
from bridge.localbus.entities.base import BaseEntity
from bridge.localbus.entities.message import APPLICATION_PROPERTIES, PROPERTIES, VALUE, sections
from bridge.localbus.entities.namespace import Namespace
from bridge.localbus.entities.queue import DESCRIPTION, REASON
from bridge.localbus.entities.session_queue import SessionQueue
from bridge.localbus.errors import NotAllowed, OperationRefused, Unsupported
from bridge.localbus.protocol.channel import ConnectionContext
from bridge.localbus.protocol.permissions import Right
from bridge.localbus.protocol.throttle import CallKind

T = TypeVar("T")
Result = dict[str, Any] | None  # None: there is nothing to give

PEEK_MESSAGES, PEEK_BYTES = 250, 4 * 1024 * 1024  # a page ends at whichever comes first
_CBS, _MANAGEMENT = "$cbs", "/$management"


def is_node(path: str) -> bool:
    return path == _CBS or path.endswith(_MANAGEMENT)


@dataclass
class _ManagementRequest:
    namespace: Namespace
    path: str
    headers: dict[Any, Any]
    arguments: dict[Any, Any]

    @property
    def entity(self) -> BaseEntity:
        return self.namespace.receivable(self.path)

    def one(self, name: str, kind: type[T]) -> T:
        return expect(self.arguments.get(name), kind)

    def each(self, name: str, kind: type[T]) -> list[T]:
        return [expect(value, kind) for value in self.one(name, list)]

    def lock_tokens(self) -> list[bytes]:
        tokens = [token.bytes_le for token in self.each("lock-tokens", UUID)]
        self.entity.require_one_partition(tokens)
        return tokens


def answer(context: ConnectionContext, node: str, payload: bytes) -> bytes:
    parts = {code: decode(value) for code, value in sections(payload)}
    properties = expect(unpack(Described(PROPERTIES, parts.get(PROPERTIES))), Properties)
    result: Result = {}
    try:
        if node == _CBS:
            context.permissions.put_token(expect(parts.get(VALUE), str))
        else:
            headers, arguments = (expect(parts.get(code), dict) for code in (APPLICATION_PROPERTIES, VALUE))
            path = node.removesuffix(_MANAGEMENT)
            result = _perform(_ManagementRequest(context.namespace, path, headers, arguments), context)
        status = [Int(204 if result is None else 200), "OK", None]
    except OperationRefused as refusal:
        status = [Int(refusal.status), str(refusal), Symbol(refusal.condition)]
    if node == _CBS:
        headers = dict(zip(("status-code", "status-description"), status, strict=False))
    else:
        headers = dict(zip(("statusCode", "statusDescription", "errorCondition"), status, strict=True))
    reply = Properties(correlation_id=properties.message_id).encode()
    return reply + describe(APPLICATION_PROPERTIES, headers) + describe(VALUE, result)


def _perform(request: _ManagementRequest, context: ConnectionContext) -> Result:
    operation = expect(request.headers.get("operation"), str).removeprefix("com.microsoft:")
    if operation not in _OPERATIONS:
        raise Unsupported(f"The local bus does not support {operation}.")
    right, kind, perform = _OPERATIONS[operation]
    context.permissions.require(right)
    context.throttle.admit(kind)
    result = perform(request)
    if result and kind == "peek":
        context.throttle.count(kind, len(result["messages"]) - 1)
    return result


def _peek(request: _ManagementRequest) -> Result:
    entries = request.entity.peek(
        request.one("from-sequence-number", int), request.arguments.get("session-id")
    )
    page, size = [], 0
    for entry in islice(entries, max(0, min(request.one("message-count", int), PEEK_MESSAGES))):
        page.append({"message": entry.encode()})
        size += len(entry.message.body)
        if size >= PEEK_BYTES:
            break
    return {"messages": page} if page else None


def _renew_locks(request: _ManagementRequest) -> Result:
    expirations = Array(Timestamp.at(request.entity.renew(token)) for token in request.lock_tokens())
    return {"expirations": expirations} if expirations else None


def _renew_session_lock(request: _ManagementRequest) -> Result:
    if not isinstance(queue := request.entity, SessionQueue):
        raise NotAllowed("The entity does not require sessions.")
    until = queue.renew_session(request.one("session-id", str), request.headers.get("associated-link-name"))
    return {"expiration": Timestamp.at(until)}


def _settle(request: _ManagementRequest) -> Result:
    properties = expect(request.arguments.get("properties-to-modify") or {}, dict)
    for token in request.lock_tokens():
        match request.one("disposition-status", str):
            case "completed":
                request.entity.complete(token)
            case "abandoned":
                request.entity.abandon(token, properties)
            case "suspended":
                request.entity.dead_letter(token, properties | _dead_letter_details(request))
            case _:
                raise Unsupported("The local bus does not defer messages.")
    return {}


def _dead_letter_details(request: _ManagementRequest) -> dict[str, Any]:
    names = {REASON: "deadletter-reason", DESCRIPTION: "deadletter-description"}
    return {name: text for name, argument in names.items() if (text := request.arguments.get(argument))}


def _schedule(request: _ManagementRequest) -> Result:
    payloads = [expect(item.get("message"), bytes) for item in request.each("messages", dict)]
    numbers = Array(request.namespace.send(request.path, payloads))
    return {"sequence-numbers": numbers} if numbers else None


def _unschedule(request: _ManagementRequest) -> Result:
    for queue in request.namespace.destinations(request.path):
        for number in request.each("sequence-numbers", int):
            queue.unschedule(number)
    return {}


_OPERATIONS: dict[str, tuple[Right, CallKind, Callable[[_ManagementRequest], Result]]] = {
    "peek-message": ("Listen", "peek", _peek),
    "renew-lock": ("Listen", "renew", _renew_locks),
    "renew-session-lock": ("Listen", "renew", _renew_session_lock),
    "update-disposition": ("Listen", "settle", _settle),
    "schedule-message": ("Send", "send", _schedule),
    "cancel-scheduled-message": ("Send", "send", _unschedule),
}

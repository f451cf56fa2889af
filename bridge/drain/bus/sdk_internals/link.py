"""A receiver's link, with exact credit and no polling.

`receive_messages` leaves its unused link credit with the broker, which then locks later arrivals that nobody
sees, and it polls the socket. Here credit is set exactly, and a message is handed over as it arrives.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, cast

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus._common.constants import (
    DEADLETTERNAME,
    RECEIVER_LINK_DEAD_LETTER_ERROR_DESCRIPTION,
    RECEIVER_LINK_DEAD_LETTER_REASON,
)
from azure.servicebus._pyamqp.constants import Role
from azure.servicebus._pyamqp.error import AMQPError, AMQPException, MessageException
from azure.servicebus._pyamqp.outcomes import Accepted, Modified, Rejected
from azure.servicebus._pyamqp.receiver import check_disposition_outcome, outcome_name
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import MessageLockLostError

from bridge.drain.bus.bugs import report_bug
from bridge.drain.bus.sdk_internals.keep_alive import stop_keep_alive
from bridge.drain.domain.settlement import Action, Settlement


class AmqpLink:
    """Controls an open receiver's link. It releases the messages that `admit` refuses."""

    def __init__(
        self, receiver: ServiceBusReceiver, admit: Callable[[ServiceBusReceivedMessage], bool]
    ) -> None:
        self._receiver: Any = receiver
        self._client = cast(Any, receiver._handler)
        self._admit = admit
        self._unconfirmed: dict[int, tuple[float, str, asyncio.Future[bool]]] = {}
        link, channel = self._client._link, self._client._session
        self._link_on_disposition = link._incoming_disposition
        self._channel_on_disposition = channel._incoming_disposition
        link._on_transfer, channel._incoming_disposition = self._on_transfer, self._on_disposition
        stop_keep_alive(receiver)

    @property
    def is_open(self) -> bool:
        return self._receiver._handler is self._client and not self._client._shutdown

    @property
    def credit(self) -> int:
        return int(self._client._link.current_link_credit)

    @property
    def _can_send(self) -> bool:
        return self.is_open and not self._client._link._is_closed

    async def check(self) -> None:
        """Refreshes the token when that is due, and raises if the link has gone."""
        while self.is_open:
            if await self._client.client_ready_async():
                return
        raise ConnectionError("the link was closed")

    async def set_credit(self, messages: int) -> None:
        """The broker may send this many more. Zero withdraws what it had."""
        link = self._client._link
        if link.current_link_credit > messages:
            # Without `drain` the broker would go on locking messages for the credit that it had before.
            await link.flow(link_credit=0, drain=True)
        if link.current_link_credit != messages:
            await link.flow(link_credit=messages)

    async def listen(self, seconds: float) -> None:
        """Returns when something has been read, or the time is up."""
        await self._client._connection.listen(wait=seconds)

    async def settle(self, message: ServiceBusReceivedMessage, how: Settlement) -> bool:
        """Completes, dead-letters or abandons. Returns False unless the broker confirms it."""
        if not self._can_send:
            return False
        number, tag, outcome = cast(int, message._delivery_id), message._delivery_tag, _outcome_for(how)
        try:
            await self._client._link.send_disposition(
                first_delivery_id=number, delivery_tag=tag, settled=False, delivery_state=outcome
            )
        except AMQPException:  # the connection has failed, which its reader reports
            return False
        confirmed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._unconfirmed[number] = (time.monotonic(), outcome_name(outcome), confirmed)
        return await confirmed

    def give_up(self, sent_before: float) -> None:
        """Reports as failed the settlements that were sent before that time and are still unconfirmed."""
        for number in [number for number, (sent, *_) in self._unconfirmed.items() if sent < sent_before]:
            _answer(self._unconfirmed.pop(number)[2], False)

    async def renew(self, messages: list[ServiceBusReceivedMessage]) -> None:
        """Renews many locks in one call, which the protocol allows and the SDK does not offer."""
        await self._receiver._renew_locks(*(message.lock_token for message in messages))

    async def release(self, message: ServiceBusReceivedMessage) -> None:
        """Hands a message back without counting the delivery, as the SDK does with its buffer."""
        if not self._can_send:
            raise MessageLockLostError()
        await self._client.settle_messages_async(message._delivery_id, message._delivery_tag, "released")

    async def _on_transfer(self, frame: Any, transferred: Any) -> None:
        message = self._receiver._build_received_message((frame, transferred))
        try:
            admitted = self._admit(message)
        except Exception as error:  # the SDK would swallow it
            report_bug(error)
            return
        if not admitted and self._can_send:
            await self.release(message)

    async def _on_disposition(self, frame: Any) -> None:
        """The SDK would also take the answer to a settlement for that to a call with the same number."""
        role, first, last, settled, outcome = frame[:5]
        if role != Role.Sender:
            await self._channel_on_disposition(frame)
            return
        if settled:
            for number in range(first, (first if last is None else last) + 1):
                if waiting := self._unconfirmed.pop(number, None):
                    _answer(waiting[2], _confirms(outcome, waiting[1]))
        await self._link_on_disposition(frame)


def _outcome_for(how: Settlement) -> Any:
    """The same that the SDK sends."""
    if how.action is Action.COMPLETE:
        return Accepted()
    if how.action is Action.ABANDON:
        return Modified(delivery_failed=True, undeliverable_here=False, message_annotations=None)
    info = {
        RECEIVER_LINK_DEAD_LETTER_REASON: how.reason,
        RECEIVER_LINK_DEAD_LETTER_ERROR_DESCRIPTION: how.description,
    }
    return Rejected(error=AMQPError(condition=DEADLETTERNAME, description=how.description, info=info))


def _confirms(answer: Any, expected: str) -> bool:
    try:
        check_disposition_outcome(0, answer, expected)
    except MessageException:
        return False
    return True


def _answer(confirmed: asyncio.Future[bool], answer: bool) -> None:
    if not confirmed.done():
        confirmed.set_result(answer)

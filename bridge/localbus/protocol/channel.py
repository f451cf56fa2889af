"""An AMQP session. It is called a channel here, so that it is not confused with a message session."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from bridge.localbus.amqp.composite import Composite
from bridge.localbus.amqp.definitions import (
    SENDER,
    Begin,
    Disposition,
    Flow,
    Outcome,
    RejectedOutcome,
    Transfer,
)
from bridge.localbus.amqp.frames import MIN_FRAME_SIZE, Frame
from bridge.localbus.entities.namespace import Namespace
from bridge.localbus.errors import OperationRefused
from bridge.localbus.protocol.frame_writer import FrameWriter
from bridge.localbus.protocol.permissions import Permissions
from bridge.localbus.protocol.throttle import Throttle

UNLIMITED = 2**31 - 1  # the window and the credit that the bus grants: it never slows a sender
SERIAL_MODULUS = 2**32  # where the protocol's counters wrap
_TRANSFER_OVERHEAD = 128  # more than a frame needs besides its payload


@dataclass
class ConnectionContext:
    """What the channels of one connection share."""

    writer: FrameWriter
    namespace: Namespace
    permissions: Permissions
    throttle: Throttle
    max_message_bytes: int
    max_frame_size: int = MIN_FRAME_SIZE  # until the client names its own


Settle = Callable[[Outcome], None]


class _Unsettled(NamedTuple):
    handle: int
    settle: Settle


class Channel:
    """Numbers the deliveries of its links, and finds them again when they are settled."""

    def __init__(self, context: ConnectionContext, number: int, begin: Begin) -> None:
        self.context, self._number = context, number
        self.next_incoming_id = begin.next_outgoing_id
        self.reply_links: dict[str, Callable[[bytes], None]] = {}  # how to send each node's replies
        self._frames_sent = self._deliveries_sent = 0
        self._unsettled: dict[int, _Unsettled] = {}
        self.send(
            Begin(
                remote_channel=number,
                next_outgoing_id=0,
                incoming_window=UNLIMITED,
                outgoing_window=UNLIMITED,
            )
        )

    def send(self, performative: Composite, payload: bytes = b"") -> None:
        self.context.writer.write(Frame(performative, self._number, payload).encode())

    def send_flow(self, handle: int, delivery_count: int, credit: int, *, drain: bool = False) -> None:
        flow = Flow(
            next_incoming_id=self.next_incoming_id % SERIAL_MODULUS,
            incoming_window=UNLIMITED,
            next_outgoing_id=self._frames_sent % SERIAL_MODULUS,
            outgoing_window=UNLIMITED,
            handle=handle,
            delivery_count=delivery_count % SERIAL_MODULUS,
            link_credit=credit,
            drain=drain,
        )
        self.send(flow)

    def deliver(self, handle: int, tag: bytes, payload: bytes, settle: Settle | None) -> None:
        """With no `settle`, the delivery goes out already settled."""
        delivery_id = self._deliveries_sent % SERIAL_MODULUS
        self._deliveries_sent += 1
        if settle:
            self._unsettled[delivery_id] = _Unsettled(handle, settle)
        transfer = Transfer(handle=handle, delivery_id=delivery_id, delivery_tag=tag, settled=not settle)
        room = self.context.max_frame_size - _TRANSFER_OVERHEAD
        for start in range(0, len(payload), room):
            transfer.more = start + room < len(payload)
            self.send(transfer, payload[start : start + room])
            self._frames_sent += 1

    def forget_deliveries(self, handle: int) -> None:
        """Once a link has ended, only the management node can settle its messages."""
        self._unsettled = {id_: held for id_, held in self._unsettled.items() if held.handle != handle}

    def on_disposition(self, disposition: Disposition) -> None:
        if disposition.role == SENDER or disposition.state is None:
            return
        span = range(disposition.first, (disposition.last or disposition.first) + 1)
        # The range may cover billions of ids, so loop over whichever is shorter.
        candidates = span if len(span) <= len(self._unsettled) else list(self._unsettled)
        for delivery_id in candidates:
            if delivery_id in span and delivery_id in self._unsettled:
                outcome = self._settle(delivery_id, disposition.state, answered=not disposition.settled)
                if not disposition.settled:
                    self.send(Disposition(role=SENDER, first=delivery_id, settled=True, state=outcome))

    def _settle(self, delivery_id: int, asked: Outcome, *, answered: bool) -> Outcome:
        delivery = self._unsettled.pop(delivery_id)
        try:
            if answered:  # otherwise the client could not learn that it was throttled
                self.context.throttle.admit("settle")
            delivery.settle(asked)
        except OperationRefused as refusal:
            return RejectedOutcome(error=refusal.error)
        # A client reads an error in the reply as failure, so a dead-lettering is confirmed without one.
        return RejectedOutcome() if isinstance(asked, RejectedOutcome) else asked

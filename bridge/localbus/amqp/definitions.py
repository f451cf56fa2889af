"""The composite types of AMQP 1.0 (parts 2, 3 and 5). Fields that the bus never reads are `object`."""

from typing import Annotated

from bridge.localbus.amqp.composite import Composite
from bridge.localbus.amqp.values import Symbol, UByte, UInt, ULong, UShort

Number = Annotated[int, UInt]
OptionalNumber = Annotated[int | None, UInt]
Map = dict | None  # type: ignore[type-arg]  # `isinstance` takes no type arguments

SENDER, RECEIVER = False, True  # roles
SETTLED, MIXED = 1, 2  # a sender's settle modes


class Error(Composite, code=0x1D):
    condition: Annotated[str, Symbol]
    description: str | None = None
    info: Map = None


class AcceptedOutcome(Composite, code=0x24):
    pass


class RejectedOutcome(Composite, code=0x25):
    error: Error | None = None


class ReleasedOutcome(Composite, code=0x26):
    pass


class ModifiedOutcome(Composite, code=0x27):
    delivery_failed: bool = False
    undeliverable_here: bool = False
    message_annotations: Map = None


Outcome = AcceptedOutcome | RejectedOutcome | ReleasedOutcome | ModifiedOutcome


class SourceTerminus(Composite, code=0x28):
    address: str | None = None
    durable: object = None
    expiry_policy: object = None
    timeout: object = None
    dynamic: object = None
    dynamic_node_properties: object = None
    distribution_mode: object = None
    filter: Map = None


class TargetTerminus(Composite, code=0x29):
    address: str | None = None


class Open(Composite, code=0x10):
    container_id: str
    hostname: object = None
    max_frame_size: Number = 2**32 - 1


class Begin(Composite, code=0x11):
    remote_channel: Annotated[int | None, UShort] = None
    next_outgoing_id: Number
    incoming_window: Number
    outgoing_window: Number


class Attach(Composite, code=0x12):
    name: str
    handle: Number
    role: bool
    snd_settle_mode: Annotated[int, UByte] = MIXED
    rcv_settle_mode: Annotated[int, UByte] = 0
    source: SourceTerminus | None = None
    target: TargetTerminus | None = None
    unsettled: object = None
    incomplete_unsettled: object = None
    initial_delivery_count: OptionalNumber = None
    max_message_size: Annotated[int | None, ULong] = None
    offered_capabilities: object = None
    desired_capabilities: object = None
    properties: Map = None


class Flow(Composite, code=0x13):
    next_incoming_id: OptionalNumber = None
    incoming_window: Number
    next_outgoing_id: Number
    outgoing_window: Number
    handle: OptionalNumber = None
    delivery_count: Number = 0
    link_credit: Number = 0
    available: object = None
    drain: bool = False
    echo: bool = False


class Transfer(Composite, code=0x14):
    handle: Number
    delivery_id: OptionalNumber = None
    delivery_tag: bytes | None = None
    message_format: Number = 0
    settled: bool = False
    more: bool = False
    rcv_settle_mode: object = None
    state: object = None
    resume: object = None
    aborted: bool = False


class Disposition(Composite, code=0x15):
    role: bool
    first: Number
    last: OptionalNumber = None
    settled: bool = False
    state: Outcome | None = None


class Detach(Composite, code=0x16):
    handle: Number
    closed: bool = False
    error: Error | None = None


class End(Composite, code=0x17):
    pass


class Close(Composite, code=0x18):
    error: Error | None = None


class SaslMechanisms(Composite, code=0x40):
    mechanisms: object


class SaslInit(Composite, code=0x41):
    pass


class SaslOutcome(Composite, code=0x44):
    result: Annotated[int, UByte] = 0


class Header(Composite, code=0x70):
    durable: bool | None = None
    priority: Annotated[int | None, UByte] = None
    ttl: OptionalNumber = None
    first_acquirer: object = None
    delivery_count: Number = 0


class Properties(Composite, code=0x73):
    message_id: object = None
    user_id: object = None
    to: object = None
    subject: object = None
    reply_to: object = None
    correlation_id: object = None
    content_type: object = None
    content_encoding: object = None
    absolute_expiry_time: object = None
    creation_time: object = None
    group_id: str | None = None

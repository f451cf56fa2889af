import contextlib
import random
import struct
import tracemalloc
import uuid

import pytest
from azure.servicebus import ServiceBusMessage
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.localbus.amqp.composite import unpack
from bridge.localbus.amqp.decoding import Reader, decode
from bridge.localbus.amqp.definitions import (
    Attach,
    Disposition,
    Error,
    RejectedOutcome,
    SourceTerminus,
    Transfer,
)
from bridge.localbus.amqp.encoding import describe, encode
from bridge.localbus.amqp.frames import Frame, FrameParser
from bridge.localbus.amqp.values import Array, DecodeError, Described, Symbol, Timestamp, UInt
from bridge.localbus.entities.message import AmqpMessage
from tests.support.bus import encoded

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.integers(0, 2**32 - 1).map(UInt),
    st.floats(allow_nan=False),
    st.uuids(),
    st.integers(0, 300).map(bytes),
    st.text(),
    st.text().map(Symbol),
    st.lists(st.integers(-(2**63), 2**63 - 1).map(Timestamp), min_size=1).map(Array),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner) | st.builds(Described, inner, inner),
    max_leaves=12,
)

FRAMES = [
    Frame(
        Attach(
            name="link", handle=1, role=True, source=SourceTerminus(address="q", filter={Symbol("f"): "a"})
        )
    ),
    Frame(
        Disposition(role=True, first=9, state=RejectedOutcome(error=Error(condition="c", info={"k": [1.5]})))
    ),
    Frame(Transfer(handle=1, delivery_id=2, delivery_tag=b"tag"), 3, b"payload"),
]
SAMPLES = [
    *(frame.encode() for frame in FRAMES),
    encoded(ServiceBusMessage("x", message_id="m", session_id="s", application_properties={"a": 1})),
    encode([Array([uuid.UUID(int=1)]), {"deep": [[Described(1, "x" * 300)]]}]),
]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice((0, 1, 1, 1, 5))] = chance.randbytes(chance.choice((0, 1, 1, 1, 4)))
    return bytes(data)


def read_every_way(data):
    """Whatever is accepted can also be written again."""
    with contextlib.suppress(DecodeError):
        encode(decode(data))
    with contextlib.suppress(DecodeError):
        AmqpMessage.parse(data).encode(0, {}, {})
    with contextlib.suppress(DecodeError):
        for frame in FrameParser().feed(data):
            assert isinstance(frame, bytes) or frame.encode()


@seeded
@given(values)
def test_values_round_trip(value):
    data = encode(value)
    assert decode(data) == value
    assert Reader(data + b"\x40").skip() == data


@pytest.mark.parametrize(
    ("data", "value"),
    [
        ("56 01", True),
        ("43", 0),
        ("54 ff", -1),
        ("72 3fc00000", 1.5),
        ("45", []),
        ("b1 00000002 c3a9", "é"),
        ("e0 01 00", []),
        ("e0 07 02 00 5301 52 07 08", [Described(1, 7), Described(1, 8)]),
        ("73 0001f600", bytes.fromhex("73 0001f600")),
    ],
)
def test_forms_that_only_others_write(data, value):
    assert decode(bytes.fromhex(data)) == value


def test_frames_survive_arriving_byte_by_byte_between_heartbeats():
    stream, parser = bytes.fromhex("00000008 0200 0000").join(SAMPLES[:3]), FrameParser()
    assert [frame for byte in stream for frame in parser.feed(bytes([byte]))] == FRAMES


def test_damaged_input_raises_nothing_but_a_decode_error():
    chance = random.Random(0)
    for _ in range(10_000):
        read_every_way(mutated(chance.choice(SAMPLES), chance))


def nested_arrays(depth):
    content = b""
    for _ in range(depth):
        content = struct.pack(">IIB", len(content) + 5, 1, 0xF0) + content
    return b"\xf0" + content


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(bytes.fromhex("f0 00000005 ffffffff 40"), id="four billion nulls"),
        pytest.param(bytes.fromhex("d0 ffffffff 0fffffff"), id="a list longer than its bytes"),
        pytest.param(bytes.fromhex("b0 ffffffff"), id="4 GiB of binary"),
        pytest.param(bytes.fromhex("c0 00"), id="a list with no count"),
        pytest.param(bytes.fromhex("c0 03 01 a1 02 6162"), id="an element that overruns its list"),
        pytest.param(bytes.fromhex("c1 03 02 45 40"), id="a list as a key"),
        pytest.param(bytes.fromhex("c1 02 01 40"), id="a key with no value"),
        pytest.param(bytes(100_000), id="descriptors without end"),
        pytest.param(nested_arrays(2000), id="arrays without end"),
    ],
)
def test_false_claims_are_refused_without_allocating(data):
    tracemalloc.start()
    try:
        with pytest.raises(DecodeError):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fields", [[], ["0"], [-1], [2**32]])
def test_a_field_that_is_missing_mistyped_or_out_of_range_is_refused(fields):
    with pytest.raises(DecodeError, match="handle"):
        unpack(decode(describe(0x14, fields)))

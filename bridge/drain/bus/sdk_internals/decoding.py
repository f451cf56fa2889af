"""Decodes the AMQP types that the SDK refuses or gets wrong, and keeps what it can of any other message."""

import contextlib
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any, cast

from azure.servicebus._pyamqp import _decode
from azure.servicebus._pyamqp.aio import _receiver_async
from azure.servicebus._transport import _pyamqp_transport

from bridge.drain.domain.properties import Timestamp, Undecodable
from bridge.exact_json import MAX_DEPTH

_MAP_SECTIONS = {
    0x71: "delivery_annotations",
    0x72: "message_annotations",
    0x74: "application_properties",
    0x78: "footer",
}
# The high four bits of a type's code give the width of its value, or else of the size before its value.
_FIXED_WIDTHS = {0x4: 0, 0x5: 1, 0x6: 2, 0x7: 4, 0x8: 8, 0x9: 16}
_SIZE_WIDTHS = {0xA: 1, 0xB: 4, 0xC: 1, 0xD: 4, 0xE: 1, 0xF: 4}


def tolerate_undecodable_messages() -> None:
    """Patches the SDK, where one undecodable message breaks every receive or peek that includes it."""
    _decode._MAX_NESTING_DEPTH = MAX_DEPTH
    decoders = _decode._DECODE_BY_CONSTRUCTOR
    decoders[0x73], decoders[0x83] = _char, _timestamp
    decoders[0x74] = partial(_decimal, width=4, exponent_bits=8, bias=101)
    decoders[0x84] = partial(_decimal, width=8, exponent_bits=10, bias=398)
    decoders[0x94] = partial(_decimal, width=16, exponent_bits=14, bias=6176)
    for module in (_receiver_async, _pyamqp_transport):
        cast(Any, module).decode_payload = _decode_what_it_can


def _char(buffer: memoryview, _depth: int = 0) -> tuple[memoryview, bytes]:
    return buffer[4:], chr(int.from_bytes(buffer[:4])).encode()


def _timestamp(buffer: memoryview, _depth: int = 0) -> tuple[memoryview, Timestamp]:
    return buffer[8:], Timestamp(int.from_bytes(buffer[:8], signed=True))


def _decimal(
    buffer: memoryview, _depth: int = 0, *, width: int, exponent_bits: int, bias: int
) -> tuple[memoryview, Decimal]:
    """Reads IEEE 754's binary integer decimal."""
    bits = f"{int.from_bytes(buffer[:width]):0{8 * width}b}"
    sign, rest = "-" if bits[0] == "1" else "", bits[1:]
    if rest.startswith("1111"):
        return buffer[width:], Decimal("NaN" if rest[4] == "1" else f"{sign}Infinity")
    implied, rest = ("100", rest[2:]) if rest.startswith("11") else ("", rest)
    exponent, digits = int(rest[:exponent_bits], 2) - bias, int(implied + rest[exponent_bits:], 2)
    return buffer[width:], Decimal(f"{sign}{digits}E{exponent}")


def _decode_what_it_can(payload: memoryview) -> Any:
    """In a section that is a map, a bad value costs only itself. In any other, it costs the body."""
    with contextlib.suppress(Exception):
        return _decode.decode_payload(payload)
    readable, repaired, rest = bytearray(), dict[str, Any](), payload
    try:
        for section in _values_in(payload):
            if name := _MAP_SECTIONS.get(section[2]):
                repaired[name] = _entries_of(section[3:])
            else:
                _decode.decode_payload(section)
                readable += section
            rest = rest[len(section) :]
    except Exception:
        repaired |= {"data": None, "sequence": None, "value": Undecodable(rest)}
    return _decode.decode_payload(memoryview(readable))._replace(**repaired)


def _entries_of(encoded_map: memoryview) -> dict[Any, Any]:
    size_and_count = 2 * _SIZE_WIDTHS.get(encoded_map[0] >> 4, 0)
    values = map(_decoded, _values_in(encoded_map[1 + size_and_count :]))
    return dict(zip(values, values, strict=True))


def _decoded(encoded: memoryview) -> Any:
    try:
        return _decode._DECODE_BY_CONSTRUCTOR[encoded[0]](encoded[1:])[1]
    except Exception:
        return Undecodable(encoded)


def _values_in(buffer: memoryview) -> Iterator[memoryview]:
    while buffer:
        length = _length_of_first(buffer)
        yield buffer[:length]
        buffer = buffer[length:]


def _length_of_first(buffer: memoryview) -> int:
    if buffer[0] == 0:  # a descriptor, and then the value that it describes
        described_at = 1 + _length_of_first(buffer[1:])
        return described_at + _length_of_first(buffer[described_at:])
    if (category := buffer[0] >> 4) in _FIXED_WIDTHS:
        return 1 + _FIXED_WIDTHS[category]
    value_at = 1 + _SIZE_WIDTHS[category]
    return value_at + int.from_bytes(buffer[1:value_at])

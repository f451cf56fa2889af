"""Bytes to values (AMQP 1.0, part 1). Time and memory are bounded by the length of the input."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from bridge.localbus.amqp.values import DecodeError, Described, Encoded, Symbol, Timestamp

MAX_DEPTH = 64

_DESCRIBED, _EMPTY_LIST = 0x00, 0x45
_LISTS, _MAPS, _ARRAYS = (0xC0, 0xD0), (0xC1, 0xD1), (0xE0, 0xF0)
# The high half of a constructor gives the width of the value or, from 0xA on, the width of its size.
_WIDTHS = {0x4: 0, 0x5: 1, 0x6: 2, 0x7: 4, 0x8: 8, 0x9: 16, 0xA: 1, 0xB: 4, 0xC: 1, 0xD: 4, 0xE: 1, 0xF: 4}


def _opaque(code: int, data: bytes) -> Encoded:
    return Encoded(bytes((code,)) + data)


_SCALARS: dict[int, Callable[[bytes], Any]] = {
    0x40: lambda _: None,
    0x41: lambda _: True,
    0x42: lambda _: False,
    _EMPTY_LIST: lambda _: [],
    0x56: any,
    **dict.fromkeys((0x43, 0x44, 0x50, 0x52, 0x53, 0x60, 0x70, 0x80), int.from_bytes),
    **dict.fromkeys((0x51, 0x54, 0x55, 0x61, 0x71, 0x81), partial(int.from_bytes, signed=True)),
    0x83: partial(Timestamp.from_bytes, signed=True),
    0x72: lambda data: struct.unpack(">f", data)[0],
    0x82: lambda data: struct.unpack(">d", data)[0],
    **{code: partial(_opaque, code) for code in (0x73, 0x74, 0x84, 0x94)},  # a character, and decimals
    0x98: lambda data: UUID(bytes=data),
    **dict.fromkeys((0xA0, 0xB0), bytes),
    **dict.fromkeys((0xA1, 0xB1), lambda data: data.decode(errors="surrogateescape")),
    **dict.fromkeys((0xA3, 0xB3), lambda data: Symbol(data, errors="surrogateescape")),
}


class Reader:
    """Reads one value after another."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at, self._end = data, 0, len(data)

    def __bool__(self) -> bool:
        return self._at < self._end

    def read(self, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise DecodeError(f"a value is nested more than {MAX_DEPTH} deep")
        code = self._constructor()
        if code == _DESCRIBED:
            return Described(self.read(depth + 1), self.read(depth + 1))
        return self._value(code, depth)

    def descriptor(self) -> Any:
        """Reads the descriptor of a described value, and stops before the value itself."""
        if self._constructor() != _DESCRIBED:
            raise DecodeError("expected a described value")
        return self.read()

    def skip(self) -> Encoded:
        """The next value, not decoded."""
        start, values = self._at, 1
        while values:
            if (code := self._constructor()) == _DESCRIBED:
                values += 1
            else:
                self._pass(code)
                values -= 1
        return Encoded(self._data[start : self._at])

    def entries(self) -> dict[Any, Encoded]:
        """The next map with its values not decoded, so that they keep their exact types."""
        code = self._constructor()
        if code not in _MAPS:
            raise DecodeError("expected a map")
        count, outer_end = self._enter(code)
        items = [self.skip() if index % 2 else self.read() for index in range(count)]
        self._leave(outer_end)
        return _paired(items)

    def items(self) -> list[Encoded]:
        """The next list with its values not decoded."""
        code = self._constructor()
        if code == _EMPTY_LIST:
            return []
        if code not in _LISTS:
            raise DecodeError("expected a list")
        count, outer_end = self._enter(code)
        items = [self.skip() for _ in range(count)]
        self._leave(outer_end)
        return items

    def rest(self) -> bytes:
        return self._data[self._at :]

    def _constructor(self) -> int:
        if self._at >= self._end:
            raise DecodeError("a value is cut short")
        self._at += 1
        return self._data[self._at - 1]

    def _pass(self, code: int) -> int:
        """Moves past the value that follows this constructor, and gives the start of its content."""
        if code < 0x40:
            raise DecodeError(f"unknown type {code:#04x}")
        start, stop = self._at, self._at + _WIDTHS[code >> 4]
        if code >= 0xA0:
            start, stop = stop, stop + int.from_bytes(self._data[start:stop])
        if stop > self._end:
            raise DecodeError("a value is cut short")
        self._at = stop
        return start

    def _value(self, code: int, depth: int) -> Any:
        if convert := _SCALARS.get(code):
            return convert(self._data[self._pass(code) : self._at])
        if code not in _LISTS + _MAPS + _ARRAYS:
            raise DecodeError(f"unknown type {code:#04x}")
        count, outer_end = self._enter(code)
        if code in _ARRAYS:
            items = self._elements(count, depth + 1)
        else:
            items = [self.read(depth + 1) for _ in range(count)]
        self._leave(outer_end)
        return _paired(items) if code in _MAPS else items

    def _elements(self, count: int, depth: int) -> list[Any]:
        if depth > MAX_DEPTH:
            raise DecodeError(f"a value is nested more than {MAX_DEPTH} deep")
        if not count:
            return []
        if (code := self._constructor()) != _DESCRIBED:
            return [self._value(code, depth) for _ in range(count)]
        descriptor, code = self.read(depth), self._constructor()
        return [Described(descriptor, self._value(code, depth)) for _ in range(count)]

    def _enter(self, code: int) -> tuple[int, int]:
        """Confines reading to a compound value. Gives its count, and what `_leave` needs."""
        start, outer_end = self._pass(code), self._end
        self._at, self._end = start + _WIDTHS[code >> 4], self._at
        count = int.from_bytes(self._data[start : self._at])
        # This check covers zero-width elements too. Otherwise ten bytes could ask for four billion nulls.
        if count > self._end - self._at:
            raise DecodeError("a compound value counts more elements than it has bytes")
        return count, outer_end

    def _leave(self, outer_end: int) -> None:
        self._at, self._end = self._end, outer_end


def _paired(items: list[Any]) -> dict[Any, Any]:
    try:
        return dict(zip(items[::2], items[1::2], strict=True))
    except (TypeError, ValueError):
        raise DecodeError("a map has a compound key, or a key with no value") from None


def decode(data: bytes) -> Any:
    return Reader(data).read()

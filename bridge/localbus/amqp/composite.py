"""Maps the specification's composite types, which are described lists, to and from dataclasses."""

from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, ClassVar, NamedTuple, dataclass_transform, get_args, get_origin

from bridge.localbus.amqp.encoding import describe
from bridge.localbus.amqp.values import DecodeError, Described, Encoded, Integer


class _Field(NamedTuple):
    name: str
    default: Any
    kind: Any
    wire_type: Any = None


_BY_CODE: dict[int, type["Composite"]] = {}


@dataclass_transform(kw_only_default=True)
class Composite:
    """Fields are in wire order; trailing ones are optional. `Annotated[int, UInt]` sets the AMQP type."""

    _code: ClassVar[int]
    _fields: ClassVar[list[_Field]]

    def __init_subclass__(cls, code: int) -> None:
        _BY_CODE[code] = cls
        cls._code, cls._fields = code, []
        for field in fields(dataclass(kw_only=True)(cls)):  # type: ignore[arg-type]
            types = get_args(field.type) if get_origin(field.type) is Annotated else [field.type]
            cls._fields.append(_Field(field.name, field.default, *types))

    def encode(self) -> bytes:
        values = []
        for field in self._fields:
            value = getattr(self, field.name)
            if isinstance(value, Composite):
                value = Encoded(value.encode())
            elif field.wire_type and value is not None:
                value = field.wire_type(value)
            values.append(value)
        return describe(self._code, values)


def unpack(described: object) -> Composite:
    """Every field is checked here, so that no other code meets a value of the wrong type."""
    match described:
        case Described(int(code), list(values)) if code in _BY_CODE:
            kind = _BY_CODE[code]
            padded = values + [None] * len(kind._fields)
            return kind(
                **{f.name: _checked(f, value) for f, value in zip(kind._fields, padded, strict=False)}
            )
    raise DecodeError("expected a known composite type")


def _checked(field: _Field, value: object) -> object:
    if value is None and field.default is not MISSING:
        return field.default
    if isinstance(value, Described) and field.kind is not object:
        value = unpack(value)
    if not isinstance(value, field.kind):
        raise DecodeError(f"{field.name} is missing or has the wrong type")
    if field.wire_type and isinstance(value, int) and not _fits(value, field.wire_type):
        raise DecodeError(f"{field.name} is out of range")
    return value


def _fits(value: int, unsigned: type[Integer]) -> bool:
    return 0 <= value < 1 << 8 * unsigned.width

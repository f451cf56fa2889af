"""Compares a value given to `.call(...)` with what the job would get after the trip through JSON."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator, KeysView, Mapping, ValuesView
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from bridge.jobs.arguments.core_schemas import Types

SECRETS = (Secret, SecretStr, SecretBytes)

_COLLECTIONS = (list, tuple, set, frozenset, deque, range, KeysView, ValuesView, Iterator)
_MISSING = object()


class Difference(Exception):
    """Its text names the place and the cause. It quotes no value and no key of a dictionary."""


class Comparison:
    """For one argument, whose parameter has `types`."""

    def __init__(self, types: Types) -> None:
        self._has_union, self._has_enum = "union" in types.all, "enum" in types.all
        self._is_open = bool(types.all & {"any", "union", "function-plain"})
        self._is_collection = types.outermost in ("list", "tuple", "set", "frozenset")
        self._seen: dict[tuple[int, int], object] = {}  # since a part can refer back to its whole

    def check(self, given: Any, arrived: Any, place: str, in_object: bool = False) -> None:
        """Raises `Difference`. `in_object` is whether the value is part of a model or a dataclass."""
        pair = id(given), id(arrived)
        if given is arrived or pair in self._seen:
            return
        if isinstance(given, float) and not math.isfinite(given) and given != arrived:
            raise Difference(f"{place}: JSON has no NaN or infinity")  # pydantic may have written null
        self._seen[pair] = given, arrived  # kept alive, or other values could get their ids
        if (fields := fields_of(given)) is not None:
            self._check_object(given, arrived, fields, place)
        elif isinstance(given, Mapping):
            self._check_mapping(given, arrived, place, in_object)
        elif isinstance(given, _COLLECTIONS):
            self._check_collection(given, arrived, place, in_object)
        elif type(given) is not type(arrived) and not self._may_change_type(given, arrived):
            raise self._another_type(given, arrived, place)
        elif _has_no_equality(given):
            self.check(given.__getstate__(), arrived.__getstate__(), place, True)
        elif not _equal(given, arrived):
            raise _another_value(given, place)

    def _check_object(self, given: Any, arrived: Any, fields: dict[str, Any], place: str) -> None:
        if _class_of(given) is not _class_of(arrived):
            raise self._another_type(given, arrived, place)
        self._check_fields(given, arrived, fields, place)
        try:
            self.check(_private_attributes(given), _private_attributes(arrived), place, True)
        except Difference:
            raise Difference(f"{place}: JSON does not carry its private attributes; use fields") from None
        if not isinstance(given, BaseModel):
            return
        self.check(given.model_extra, arrived.model_extra, place, True)
        if changed := given.model_fields_set ^ arrived.model_fields_set:
            raise Difference(f"{place}.{min(changed)}: the job could not tell whether this field was set")

    def _check_fields(self, given: Any, arrived: Any, fields: dict[str, Any], place: str) -> None:
        declared = getattr(type(given), "__pydantic_fields__", {})
        for name, each in fields.items():
            try:
                self.check(each, getattr(arrived, name, _MISSING), f"{place}.{name}", True)
            except Difference:
                if name in declared and declared[name].exclude:
                    raise Difference(f"{place}.{name}: this field is excluded from the JSON") from None
                raise

    def _check_mapping(self, given: Mapping[Any, Any], arrived: Any, place: str, in_object: bool) -> None:
        if not (in_object or self._has_union) and (fields := fields_of(arrived)) is not None:
            for name in given.keys() & fields.keys():  # a dictionary that the annotation makes a model of
                if not is_plain(given[name]):
                    self.check(given[name], fields[name], f"{place}.{name}")
            return
        if not isinstance(arrived, Mapping):
            raise self._another_type(given, arrived, place)
        self._check_members(given, arrived, f"{place}.[key]", in_object)
        for key, each in given.items():
            self.check(each, arrived[key], f"{place}.*", in_object)

    def _check_collection(self, given: Any, arrived: Any, place: str, in_object: bool) -> None:
        # A parameter may ask for any kind of collection, as `Sequence[int]` does, and get a list.
        is_whole_argument = place.count(".") == 1
        is_asked_for = (is_whole_argument and self._is_collection) or not (in_object or self._is_open)
        fits = is_asked_for or isinstance(given, type(arrived))
        if not (isinstance(arrived, Iterator) or (fits and isinstance(arrived, _COLLECTIONS))):
            raise self._another_type(given, arrived, place)
        if isinstance(given, set | frozenset) or isinstance(arrived, set | frozenset):
            self._check_members(set(given), set(arrived), f"{place}.*", in_object)
            return
        before, after = list(given), list(arrived)
        if len(before) != len(after):
            raise _another_value(given, place)
        for number, pair in enumerate(zip(before, after, strict=True)):
            self.check(*pair, f"{place}.{number}", in_object)

    def _check_members(self, given: Any, arrived: Any, place: str, in_object: bool) -> None:
        """For the members of a set and the keys of a dictionary."""
        if len(given) != len(arrived):
            raise _another_value(given, place)
        equals = {each: each for each in arrived}
        for each in given:
            if each not in equals:
                stranger = next(other for other in arrived if other not in given)
                self.check(each, stranger, place, in_object)
                raise _another_value(each, place)
            self.check(each, equals[each], place, in_object)

    def _may_change_type(self, given: Any, arrived: Any) -> bool:
        """As 1 does for a `float`, or a `StrEnum` for a `str`, unless a union may name the given type too."""
        is_subclass = isinstance(given, type(arrived)) and not self._has_enum
        return (type(given) is int or is_subclass or not self._has_union) and _equal(given, arrived)

    def _another_type(self, given: Any, arrived: Any, place: str) -> Difference:
        if isinstance(given, SECRETS):
            return _another_value(given, place)
        if fields_of(arrived) is not None and isinstance(given, type(arrived)):
            cause = "it is annotated with the base class; annotate it with the subclass, or pass the base"
        elif self._has_union:
            # A model reads its own fields, so `core_schemas.adjusted` cannot reach its unions.
            by_order = isinstance(given, Decimal) and isinstance(arrived, int | float)
            advice = "put Decimal first in it" if by_order else "annotate it with only one of them"
            cause = f"JSON does not tell the members of its union apart; {advice}"
        else:
            cause = "its annotation does not name that type; change the annotation, or convert the value"
        before, after = type(given).__name__, type(arrived).__name__
        return Difference(f"{place}: the job would get {after} in place of {before}, because {cause}")


def is_same(value: Any, other: Any) -> bool:
    if value is other:
        return True
    try:
        Comparison(Types("union", {"union", "enum"})).check(value, other, "", in_object=True)
    except Difference:
        return False
    return True


def fields_of(value: Any) -> dict[str, Any] | None:
    """The declared fields of a model or a dataclass, and None for any other value."""
    if isinstance(value, BaseModel):
        return {name: each for name, each in vars(value).items() if name in value.__pydantic_fields__}
    if dataclasses.is_dataclass(type(value)):
        return {each.name: getattr(value, each.name, _MISSING) for each in dataclasses.fields(value)}
    return None


def is_plain(value: Any) -> bool:
    """Whether it is JSON data, which loses nothing on the way."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    return value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))


def _private_attributes(value: Any) -> dict[str, Any] | None:
    """For a dataclass these are what is not a field, a cached property or Python's own."""
    if isinstance(value, BaseModel):
        return value.__pydantic_private__
    cls, fields = type(value), fields_of(value) or {}
    return {
        name: each
        for name, each in getattr(value, "__dict__", {}).items()
        if not (name in fields or name.startswith("__") or hasattr(getattr(cls, name, None), "__get__"))
    }


def _another_value(given: Any, place: str) -> Difference:
    if isinstance(given, SECRETS):
        return Difference(f"{place}: the queue would store a secret as plain text; pass its name")
    return Difference(
        f"{place}: the job would get another value, because a validator or a serializer changes it on the "
        "way, or JSON does not carry it; pass the plain data that it was made from"
    )


def _equal(given: Any, arrived: Any) -> bool:
    equal = given == arrived
    if isinstance(given, datetime | time) and isinstance(arrived, datetime | time):
        return equal or given.isoformat() == arrived.isoformat()  # `==` fails in the hour that a zone repeats
    return bool(equal.all() if hasattr(equal, "all") else equal)  # an array compares item by item


def _has_no_equality(value: Any) -> bool:
    """Such an object equals only itself, so its state is compared. A function is more than its state."""
    equality: object = type(value).__eq__
    return equality is object.__eq__ and not callable(value)


def _class_of(value: Any) -> type:
    """Pydantic makes `Box[int]` a subclass of `Box`."""
    return getattr(type(value), "__pydantic_generic_metadata__", {}).get("origin") or type(value)

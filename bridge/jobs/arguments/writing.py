"""Writes the arguments of `.call(...)` as JSON, and refuses those that would not arrive equal."""

import json
from collections.abc import Collection, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from bridge import exact_json
from bridge.jobs.arguments import core_schemas, unset_fields
from bridge.jobs.arguments.comparison import SECRETS, Comparison, Difference, fields_of, is_plain
from bridge.jobs.arguments.conversion import Arguments, InvalidJob, Values
from bridge.jobs.arguments.unset_fields import LeavesOut
from bridge.jobs.encoding import encode

# The fewer unset fields are written the better, but a union may need them to tell its members apart.
_FORMS = (unset_fields.has_its_default, unset_fields.defaults_to_none, unset_fields.never)


class SparseArgs(dict[str, Any]):
    """`args` whose models have unset fields.

    Version 0.2 wrote every field. Its children's keys and its receipts were made from that form, so a call
    must be able to give it, or it would not be recognised as a repeat.
    """

    full_values: Values  # of the arguments that differ

    def in_full(self) -> dict[str, Any]:
        return {name: self.full_values.get(name, self[name]) for name in self if name != unset_fields.MARKER}


class ArgsWriter:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._types = core_schemas.types_by_parameter(arguments.adapter.core_schema)

    def write(self, positional: Sequence[Any], keywords: Values) -> dict[str, Any]:
        """The `args` from which a worker makes these arguments again. Raises `InvalidJob`."""
        try:
            given = self._arguments.parameters.by_name(positional, keywords)
        except TypeError as error:
            raise InvalidJob(f"args: {error}") from None
        return self._write(given)

    def write_named(self, given: Values) -> dict[str, Any]:
        """Like `write`, for `submit(function, args)`."""
        args = self._write(given)
        return _sparse(args, with_sorted_sets(dict(given)))

    def _write(self, given: Values) -> dict[str, Any]:
        if unset_fields.MARKER in given:
            raise InvalidJob(f"args.{unset_fields.MARKER}: this name is reserved")
        given = {name: list(each) if isinstance(each, Iterator) else each for name, each in given.items()}
        written = {name: self._dump(name, each) for name, each in given.items()}
        changed = {name: each for name, each in given.items() if not self._is_as_given(name, each, written)}
        if not changed:
            return written
        full = _arranged(given, written)
        differences, refusals = [], []
        for leaves_out in _FORMS:
            args = _arranged(given, written, leaves_out) | unset_fields.marker(changed, leaves_out)
            try:
                self._check_trip(changed, args)
            except Difference as difference:
                differences.append(difference)
            except InvalidJob as refusal:
                refusals.append(refusal)
            else:
                return args if args == full else _sparse(args, full)
        raise InvalidJob(str((differences or refusals)[0]))

    def _dump(self, name: str, value: Any) -> Any:
        # By name, because a model may be written under other aliases than it is read under.
        try:
            written = self._arguments.adapter.dump_python(
                {name: value},
                mode="json",
                by_alias=False,
                round_trip=True,
                warnings=False,
                fallback=_as_builtin,
            )
        except (ValueError, TypeError) as error:
            cause = type(error).__name__
            raise InvalidJob(f"args.{name}: this {type(value).__name__} is not JSON ({cause})") from None
        if name not in written:
            raise InvalidJob(f"args.{name}: this parameter is excluded from the JSON")
        return written[name]

    def _is_as_given(self, name: str, value: Any, written: Values) -> bool:
        """Plain data needs no check: its annotation converts it once, as in any submit.

        The exception is a union that names its type, since that may still read it as another member.
        """
        if name == self._arguments.parameters.rest:
            value = list(value)
        is_member = {"union", type(value).__name__} <= self._types_of(name).all
        return is_plain(value) and written[name] == value and not is_member

    def _check_trip(self, given: Values, args: Values) -> None:
        """Reads `args` as a worker would, and compares."""
        for name in given:
            try:
                encode(args[name])
            except ValueError:
                raise InvalidJob(f"args.{name}: JSON has no NaN, infinity or lone surrogate") from None
        read = exact_json.loads_exact if self._arguments.needs_exact_numbers else json.loads
        arrived = self._arguments.convert(read(encode(args)))
        for name, each in given.items():
            try:
                Comparison(self._types_of(name)).check(each, arrived.get(name), f"args.{name}")
            except Difference:
                raise
            except Exception as error:  # `==` and a lazy `Iterable` run the user's code
                raise InvalidJob(f"args.{name}: checking it raised {type(error).__name__}") from None

    def _types_of(self, name: str) -> core_schemas.Types:
        return self._types.get(name) or self._types[None]


def objects_in(value: Any) -> Iterator[Any]:
    """The models, dataclasses and secrets in it, at any depth."""
    parts = value if isinstance(value, dict) else fields_of(value)
    if isinstance(value, SECRETS) or (parts is not None and parts is not value):
        yield value
    for each in value if isinstance(value, list | tuple | set | frozenset) else (parts or {}).values():
        yield from objects_in(each)


def with_sorted_sets(value: Any) -> Any:
    """For `args` that are not JSON yet. Raises `ValueError` for a model that cannot become JSON."""
    if isinstance(value, set | frozenset):
        return sorted(map(with_sorted_sets, value), key=repr)
    if isinstance(value, dict):
        return {name: with_sorted_sets(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [with_sorted_sets(each) for each in value]
    return value if fields_of(value) is None else _arranged(value, to_jsonable_python(value))


def _arranged(value: Any, written: Any, leaves_out: LeavesOut = unset_fields.never) -> Any:
    """`written`, the JSON data of `value`, with its sets sorted and some fields left out.

    Each process has its own order for a set, which would make a retry's call look new.
    """
    if isinstance(value, RootModel):
        return _arranged(value.root, written, leaves_out)
    if isinstance(written, list) and isinstance(value, Collection) and len(value) == len(written):
        items = [_arranged(*pair, leaves_out) for pair in zip(value, written, strict=True)]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if not isinstance(written, dict):
        return written
    parts = _parts_of(value, written)
    return {
        name: _arranged(parts.get(name), each, leaves_out)
        for name, each in written.items()
        if not (isinstance(value, BaseModel) and leaves_out(value, name))
    }


def _parts_of(value: Any, written: dict[str, Any]) -> Mapping[str, Any]:
    """By the names under which they were written."""
    if isinstance(value, Mapping):
        keys_became_text = len(value) == len(written) and value.keys() != written.keys()
        return dict(zip(written, value.values(), strict=True)) if keys_became_text else value
    declared = getattr(type(value), "__pydantic_fields__", {})
    aliased = {each.serialization_alias: getattr(value, name, None) for name, each in declared.items()}
    return aliased | (fields_of(value) or {}) | (getattr(value, "__pydantic_extra__", None) or {})


def _sparse(args: Values, full: Values) -> SparseArgs:
    sparse = SparseArgs(args)
    sparse.full_values = {name: each for name, each in full.items() if each != args[name]}
    return sparse


def _as_builtin(value: Any) -> Any:
    """For collections that pydantic cannot write, such as a range or a dictionary's keys."""
    if isinstance(value, range | KeysView | ValuesView):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError

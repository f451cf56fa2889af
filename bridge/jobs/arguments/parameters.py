"""Maps a function's parameters to the fields of a job's `args`, and back to a call of the function."""

import copy
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from inspect import Parameter
from types import FrameType
from typing import Annotated, Any, NoReturn, NotRequired, Unpack, get_args, get_origin

import typing_extensions
from pydantic import ConfigDict, Field, PlainValidator, PydanticUserError, TypeAdapter, with_config
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError, SchemaError
from typing_extensions import TypedDict, get_type_hints

from bridge.errors import BridgeError
from bridge.jobs.arguments.type_hints import Scope, signature_of
from bridge.jobs.arguments.type_substitutes import for_pydantic

NOT_FROM_JSON = "not_from_json"  # the type of a validation error

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class _NotFromJson(BridgeError):
    """A type that pydantic cannot make."""


class Parameters:
    """Every argument has a name in `args`, however the function takes it. `*numbers` is a list there."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, signature_of(function)
        self._all = list(self._signature.parameters.values())
        kinds = {each.kind: each.name for each in self._all}
        self.takes_any = Parameter.VAR_KEYWORD in kinds
        self.names = [self._name(each) for each in self._all if each.kind is not each.VAR_KEYWORD]
        self._positional = [each for each in self._all if each.kind in _BY_POSITION]
        self.rest = next((self._name(each) for each in self._all if each.kind is each.VAR_POSITIONAL), None)
        self.all_by_name = not kinds.keys() & {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL}

    def by_name(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call, without defaults. Raises `TypeError` as the call itself would."""
        given = self._signature.bind(*positional, **keywords).arguments
        values: dict[str, Any] = {}
        for each in (each for each in self._all if each.name in given):
            if each.kind is not each.VAR_KEYWORD:
                values[self._name(each)] = given[each.name]
            elif twice := given[each.name].keys() & self.names:
                raise TypeError(f"multiple values for argument {min(twice)!r}")
            else:
                values |= given[each.name]
        return values

    def split(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The reverse of `by_name`. Only what cannot be passed by name is passed by position."""
        keywords = dict(values)
        rest = keywords.pop(self.rest, ()) if self.rest else ()
        first = [
            keywords.pop(each.name) for each in self._positional if rest or each.kind is each.POSITIONAL_ONLY
        ]
        return [*first, *rest], keywords

    def adapter(self, frames: Sequence[FrameType]) -> TypeAdapter[Any]:
        """Validates and serializes `args`. Raises `BridgeError` that names a parameter."""
        scope, names = Scope(self._function, frames), dict[str, Any]()
        fields: dict[str, Any] = {}
        others = Any if self.takes_any else None

        def check(hint: Any, in_scope: dict[str, Any]) -> None:
            _check(hint, in_scope)
            names.update(in_scope)

        for each in self._all:
            hint = _hint(each, scope, check)
            if each.kind is each.VAR_POSITIONAL:
                fields[self._name(each)] = NotRequired[tuple[hint, ...]]  # type: ignore[valid-type]
            elif each.kind is not each.VAR_KEYWORD:
                fields[each.name] = hint if each.default is each.empty else Annotated[hint, _default(each)]
            elif unpacked := _unpacked_fields(hint):
                fields |= unpacked
            else:
                others = hint
        return _adapter(fields, others, names)

    def _name(self, parameter: Parameter) -> str:
        """Beside `**keywords`, any plain name may be one of those, so `*args` keeps its star."""
        starred = parameter.kind is parameter.VAR_POSITIONAL and self.takes_any
        return f"*{parameter.name}" if starred else parameter.name


def _hint(parameter: Parameter, scope: Scope, check: Callable[[Any, dict[str, Any]], None]) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    try:
        return scope.resolve(parameter.annotation, check)
    except Exception as error:
        if isinstance(error, _NotFromJson) and parameter.default is not parameter.empty:
            return Annotated[Any, PlainValidator(_only_its_default)]
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return Any  # the job may never be given one, so this is no reason to refuse it
        cause = error if isinstance(error, BridgeError) else f"its type cannot be read ({error})"
        raise BridgeError(f"argument {parameter.name}: {cause}") from None


def _check(hint: Any, names: dict[str, Any]) -> None:
    try:
        _adapter(_unpacked_fields(hint) or {"value": hint}, None, names)
    except (PydanticUserError, SchemaError) as error:
        if getattr(error, "code", None) == "typed-dict-version":
            raise BridgeError("before Python 3.12, import TypedDict from typing_extensions") from None
        raise _NotFromJson(
            f"JSON cannot give its type, {inspect.formatannotation(hint)}; "
            "pass an id, a pydantic model or a dataclass of plain fields"
        ) from None


def _adapter(fields: dict[str, Any], others: Any, names: dict[str, Any]) -> TypeAdapter[Any]:
    """`others` is the type of further fields, or None if there must be none."""
    typed = {} if others in (None, Any) else {"extra_items": for_pydantic(others)}
    fields = {name: for_pydantic(hint) for name, hint in fields.items()}
    shape = TypedDict("Arguments", fields, **typed)  # type: ignore[misc]
    config = ConfigDict(extra="forbid" if others is None else "allow")
    adapter: TypeAdapter[Any] = TypeAdapter(with_config(config)(shape))
    adapter.rebuild(_types_namespace=names)  # for a model or dataclass whose own annotations are text
    return adapter


def _unpacked_fields(hint: Any) -> dict[str, Any]:
    """The fields of `Options` in `**options: Unpack[Options]`."""
    if get_origin(hint) not in (Unpack, typing_extensions.Unpack):
        return {}
    [shape] = get_args(hint)
    fields = get_type_hints(shape, include_extras=True)
    return {
        name: each if name in shape.__required_keys__ else NotRequired[each] for name, each in fields.items()
    }


def _default(parameter: Parameter) -> Any:
    if isinstance(parameter.default, FieldInfo):
        return parameter.default
    if not isinstance(parameter.default, Hashable):
        try:
            copy.deepcopy(parameter.default)  # as pydantic will, so that jobs do not share it
        except Exception:
            return Field(default_factory=lambda: parameter.default)
    return Field(parameter.default)


def _only_its_default(_: object) -> NoReturn:
    raise PydanticCustomError(NOT_FROM_JSON, "JSON cannot give its type, so leave it out")

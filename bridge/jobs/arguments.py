"""Checks a job's `args` against its function's signature, and makes keys of them."""

import inspect
import re
import string
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.errors import PydanticSchemaGenerationError
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict, get_type_hints

from bridge.errors import BridgeError, explain
from bridge.jobs import decimals

Values = Mapping[str, Any]

# Pydantic's words for these quote the value, or whatever a user's validator said of it.
_QUOTING = ("value_error", "assertion_error", "union_tag_invalid", "uuid_parsing", "zoneinfo_str")


class InvalidJob(BridgeError):
    """A job that its definition refuses. The text names the field, never its value."""


class Arguments:
    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        if any(each.kind is each.POSITIONAL_ONLY for each in parameters):
            raise BridgeError("its arguments are passed by name, so none can be positional-only")
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._names = [each.name for each in named]
        fields = {each.name: _field(each) for each in named}
        hints = get_type_hints(
            type("Hints", (), {"__annotations__": fields}),
            inspect.unwrap(function).__globals__,
            include_extras=True,
        )
        shape = TypedDict("Arguments", hints)  # type: ignore[misc]
        config = ConfigDict(extra="allow" if self._takes_any else "forbid")
        try:
            adapter = TypeAdapter(with_config(config)(shape))
        except PydanticSchemaGenerationError:
            raise BridgeError(
                "an argument has a type that JSON cannot give; use a model or a dataclass"
            ) from None
        self._validator = adapter.validator
        self.needs_exact_numbers = decimals.occur_in(adapter.core_schema)

    def convert(self, args: Values, spell: Callable[[float], str] = decimals.as_sent) -> dict[str, Any]:
        """The keywords to call the function with: of the annotated types, with defaults.

        If `needs_exact_numbers`, `args` must come from `exact.loads`, so that a Decimal keeps its digits.
        """
        try:
            if self.needs_exact_numbers:
                args = decimals.restore(args, self._validator.validate_python, spell)
            values: dict[str, Any] = self._validator.validate_python(args)
        except ValidationError as error:
            raise InvalidJob(explain(error.errors(), lambda loc: ["args", *loc], hide=_QUOTING)) from None
        except Exception as error:
            raise InvalidJob(f"args: a validator raised {type(error).__name__}") from None
        return values

    def key_maker(self, key: str | Callable[..., object]) -> Callable[[Values], object]:
        """Turns a template or a function into something to call with the converted arguments."""
        if isinstance(key, str):
            fields = (field for _, field, _, _ in string.Formatter().parse(key) if field is not None)
            self._expect([re.split(r"[.\[]", field)[0] for field in fields])
            return key.format_map
        parameters = inspect.signature(key).parameters.values()
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return lambda values: key(**values)
        names = [each.name for each in parameters if each.name in self._names or each.default is each.empty]
        if names == ["args"] and "args" not in self._names:
            return key
        self._expect(names)
        return lambda values: key(**{name: values[name] for name in names})

    def _expect(self, names: list[str]) -> None:
        for name in names:
            if name not in self._names and not self._takes_any:
                raise BridgeError(f"a key uses {name!r}, which is not one of its arguments")


def _field(parameter: inspect.Parameter) -> Any:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    if parameter.default is parameter.empty:
        return hint
    return Annotated[
        hint, parameter.default if isinstance(parameter.default, FieldInfo) else Field(parameter.default)
    ]

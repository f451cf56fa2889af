"""Checks a job's `args` against its function's signature, and converts them to their annotated types."""

import difflib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FrameType
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails, SchemaValidator

from bridge.errors import BridgeError, explain, if_a_name
from bridge.jobs.arguments import core_schemas, decimal_digits, unset_fields
from bridge.jobs.arguments.parameters import NOT_FROM_JSON, Parameters
from bridge.jobs.encoding import encode

Values = Mapping[str, Any]

# Pydantic's words for these quote the value, or whatever a user's code said of it.
_QUOTING = {
    *("value_error", "assertion_error", "union_tag_invalid", "uuid_parsing", "bytes_invalid_encoding"),
    *("timezone_offset", "iteration_error", "mapping_type", "get_attribute_error"),
}


class InvalidJob(BridgeError):
    """A job that its definition refuses. The text names the field, never its value."""


class Arguments:
    """`frames` are those in which the function was defined, for types that are local to them."""

    def __init__(self, function: Callable[..., Any], frames: Sequence[FrameType] = ()) -> None:
        self.parameters = Parameters(function)
        self.adapter = self.parameters.adapter(frames)
        self._validator = SchemaValidator(core_schemas.adjusted(self.adapter.core_schema))
        nodes = list(core_schemas.nodes(self.adapter.core_schema))
        self._has_strict_type = any(
            each.get("strict") or each.get("config", {}).get("strict") for each in nodes
        )
        self._has_number_keys = any(each.get("keys_schema", {}).get("type") == "int" for each in nodes)
        self.needs_exact_numbers = any(each["type"] == "decimal" for each in nodes)
        self.runs_users_code = any(map(core_schemas.runs_python, nodes))

    def convert(self, args: Values, spell: Callable[[float], str] = decimal_digits.as_sent) -> dict[str, Any]:
        """The keywords to call the function with: of the annotated types, with defaults.

        If `needs_exact_numbers`, `args` must come from `loads_exact`, so that a Decimal keeps its digits.
        """
        if unset := args.get(unset_fields.MARKER):
            args = {name: each for name, each in args.items() if name != unset_fields.MARKER}
        try:
            if self.needs_exact_numbers:
                args = decimal_digits.restore(args, self._validate, spell)
            values = self._validate(args)
            if unset:
                unset_fields.restore(values, unset)
            return values
        except ValidationError as error:
            raise InvalidJob(explain(error.errors(), self._place, self._cause)) from None
        except Exception as error:
            raise InvalidJob(f"args: a validator raised {type(error).__name__}") from None

    def mismatches(self, names: Collection[str]) -> tuple[list[str], list[str]]:
        """The arguments that a call with these names would lack, and those that the job does not have."""
        alone = [self._problems({name: None}) for name in names]  # a name may be an alias
        missing = self._problems({}) or set()
        missing = missing.intersection(*(each for each in alone if each is not None))
        return (
            sorted(name for kind, name in missing if kind == "missing" and name not in names),
            [
                name
                for name, each in zip(names, alone, strict=True)
                if ("extra_forbidden", name) in (each or ())
            ],
        )

    def _problems(self, args: Values) -> set[tuple[str, str]] | None:
        """Each with its type and its argument. None if a validator of the user's has raised."""
        try:
            self._validator.validate_python(args, by_name=True)
        except ValidationError as error:
            return {(each["type"], str(each["loc"][0])) for each in error.errors() if len(each["loc"]) == 1}
        except Exception:
            return None
        return set()

    def _validate(self, args: Values) -> dict[str, Any]:
        try:
            values: dict[str, Any] = self._validator.validate_python(args, by_name=True)
        except ValidationError:
            if not self._has_strict_type:
                raise
            # A strict type takes a date as text, or a model as an object, only when it reads the JSON itself.
            values = self._validator.validate_json(encode(args), by_name=True)
        return values

    def _place(self, location: Sequence[int | str]) -> list[object]:
        """A dictionary's key and an unknown field's name are the sender's data, and become `*`."""
        if len(location) == 1 and location[0] not in self.field_names and not self.parameters.takes_any:
            return ["args", if_a_name(location[0])]
        return ["args", *map(self._label, location)]

    def _label(self, part: int | str) -> int | str:
        if isinstance(part, int):  # a position in a list, or else a key that was converted to a number
            return "*" if self._has_number_keys else part
        name = part.partition("[")[0] or part  # a union calls one of its members `list[int]`
        return name if name in self._labels else "*"

    def _cause(self, problem: ErrorDetails) -> str | None:
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(problem["loc"][-1])[:64], self.field_names, 1, 0.75)
            return f"unknown field; did you mean {close[0]}?" if close else None
        is_custom = "url" not in problem and problem["type"] != NOT_FROM_JSON  # only pydantic's own have one
        return "Input is not valid" if is_custom or problem["type"] in _QUOTING else None

    @functools.cached_property
    def field_names(self) -> set[str]:
        return core_schemas.field_names(self.adapter.core_schema)

    @functools.cached_property
    def _labels(self) -> set[str]:
        return self.field_names | core_schemas.member_names(self.adapter.core_schema) | {"[key]"}

"""Writes a function's result as JSON, and reads it back as the type that the function says it returns."""

import inspect
import json
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter, ValidationError

from bridge.errors import BridgeError, explain
from bridge.jobs.arguments import type_hints
from bridge.jobs.arguments.comparison import SECRETS, is_plain
from bridge.jobs.arguments.type_substitutes import for_pydantic
from bridge.jobs.arguments.writing import objects_in
from bridge.jobs.encoding import encode

_of_function: WeakKeyDictionary[Callable[..., Any], "ResultType"] = WeakKeyDictionary()


class UnfitResult(BridgeError):
    """Its text quotes nothing of the result."""


class ResultType:
    """Without an annotation that JSON can give, a result is plain JSON."""

    def __init__(self, function: Callable[..., Any] | None = None, frames: Sequence[FrameType] = ()) -> None:
        self._adapter = _adapter_for(function, frames) if function else None

    @staticmethod
    def of(function: Callable[..., Any]) -> "ResultType":
        written = type_hints.written_function(function)
        if not inspect.isfunction(written := getattr(written, "__func__", written)):
            return PLAIN_JSON
        if written not in _of_function:
            _of_function[written] = ResultType(written, type_hints.enclosing_frames(written))
        return _of_function[written]

    def write(self, value: Any) -> bytes:
        try:
            if not is_plain(value) and any(isinstance(each, SECRETS) for each in objects_in(value)):
                raise UnfitResult("its result holds a secret, which would be stored as asterisks")
            if self._adapter:
                value = self._adapter.dump_python(value, mode="json", round_trip=True, warnings=False)
            return encode(value)
        except (ValueError, TypeError, RecursionError) as error:
            cause = type(error).__name__
            raise UnfitResult(
                f"its result, of the type {type(value).__name__}, is not JSON ({cause})"
            ) from None

    def read(self, written: bytes) -> Any:
        try:
            return (
                self._adapter.validate_json(written, by_name=True) if self._adapter else json.loads(written)
            )
        except ValidationError as error:
            causes = explain(error.errors(), lambda _: [], lambda problem: problem["type"])
            raise UnfitResult(
                f"its result does not fit the function's return annotation ({causes})"
            ) from None


PLAIN_JSON = ResultType()


def _adapter_for(function: Callable[..., Any], frames: Sequence[FrameType]) -> TypeAdapter[Any] | None:
    annotation = type_hints.signature_of(function).return_annotation
    if annotation in (inspect.Signature.empty, None, "None"):
        return None
    adapters: list[TypeAdapter[Any]] = []

    def build(hint: Any, names: dict[str, Any]) -> None:
        adapter = TypeAdapter(for_pydantic(hint))
        adapter.rebuild(_types_namespace=names)  # for a model whose own annotations are text
        adapters.append(adapter)

    try:
        type_hints.Scope(function, frames).resolve(annotation, build)
    except Exception:
        return None
    return next(iter(adapters), None)

"""Keeps a model's unset fields unset on the way to a job, so that a partial update stays partial.

An unset field is left out of the JSON. But its value may be needed, as when a factory made it at random or it
is a union's tag. Then it is written, and `args` lists it under `MARKER`, by its model's path.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter

from bridge.jobs.arguments.comparison import fields_of, is_same

MARKER = "__unset__"

LeavesOut = Callable[[BaseModel, str], bool]  # takes a model and the name of a field

_LISTED = TypeAdapter(dict[str, list[str]])
_EMPTY = (list, dict, set, frozenset, tuple)  # any other factory may give the job another value


def has_its_default(model: BaseModel, name: str) -> bool:
    field = model.__pydantic_fields__.get(name)
    if field is None or name in model.model_fields_set:
        return False
    factory: Any = field.default_factory
    return is_same(vars(model).get(name), factory() if factory in _EMPTY else field.default)


def defaults_to_none(model: BaseModel, name: str) -> bool:
    return has_its_default(model, name) and vars(model).get(name) is None


def never(_model: BaseModel, _name: str) -> bool:
    return False


def marker(values: Mapping[str, Any], leaves_out: LeavesOut) -> dict[str, Any]:
    """What to add to `args` for the unset fields that are written."""
    listed = {}
    for path, model in _models_in(values, "args"):
        unset = model.__pydantic_fields__.keys() - model.model_fields_set
        if written := sorted(name for name in unset if not leaves_out(model, name)):
            listed[path] = written
    return {MARKER: listed} if listed else {}


def restore(values: Mapping[str, Any], listed: object) -> None:
    """Unsets the fields that a marker lists. Raises `ValidationError` if it is no marker."""
    by_path = _LISTED.validate_python(listed)
    for path, model in _models_in(values, "args"):
        model.model_fields_set.difference_update(by_path.get(path, ()))


def _models_in(value: Any, path: str, outer: tuple[int, ...] = ()) -> Iterator[tuple[str, BaseModel]]:
    if id(value) in outer:  # a field that is not written can refer back to its model
        return
    if isinstance(value, BaseModel):
        yield path, value
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | deque):
        parts: Mapping[Any, Any] = dict(enumerate(value))
    else:
        parts = value if isinstance(value, Mapping) else fields_of(value) or {}
    for name, each in parts.items():
        yield from _models_in(each, f"{path}.{name}", (*outer, id(value)))

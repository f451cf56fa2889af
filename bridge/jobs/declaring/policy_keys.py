"""Makes the key of a declared policy from a job's arguments."""

import inspect
import re
import string
from collections.abc import Callable

from bridge.errors import BridgeError
from bridge.jobs.arguments.conversion import Values
from bridge.jobs.arguments.parameters import Parameters


def key_maker(key: str | Callable[..., object], parameters: Parameters) -> Callable[[Values], object]:
    """Turns a template or a function into something to call with the converted arguments."""
    if isinstance(key, str):
        _expect([re.split(r"[.\[]", field)[0] for field in _fields(key)], parameters)
        return key.format_map
    taken = inspect.signature(key).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in taken):
        return lambda values: key(**values)
    names = [each.name for each in taken if each.name in parameters.names or each.default is each.empty]
    if names == ["args"] and "args" not in parameters.names:
        return key
    _expect(names, parameters)
    return lambda values: key(**{name: values[name] for name in names})


def runs_users_code(key: str | Callable[..., object], field_names: set[str]) -> bool:
    """In a template, an attribute that is no field may be a property."""
    if not isinstance(key, str):
        return True
    return any(name not in field_names for each in _fields(key) for name in re.findall(r"\.(\w+)", each))


def _fields(template: str) -> list[str]:
    return [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]


def _expect(names: list[str], parameters: Parameters) -> None:
    for name in names:
        if name not in parameters.names and not parameters.takes_any:
            raise BridgeError(f"a key uses {name!r}, which is not one of its arguments")

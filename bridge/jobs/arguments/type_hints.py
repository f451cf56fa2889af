"""Turns a function's annotations into types, finding names where a type checker would."""

import ast
import functools
import inspect
import linecache
import sys
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from typing_extensions import get_type_hints

from bridge.errors import BridgeError


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Python 3.14 would evaluate the annotations here, and fail on a name that is not defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def written_function(function: Any) -> Any:
    """The `def` behind decorators, a partial, a bound method or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return written_function(function.func)
    return function if inspect.isroutine(function) else written_function(type(function).__call__)


def enclosing_frames(function: Callable[..., Any]) -> list[FrameType]:
    """The running functions and class bodies inside which `function` is being defined, outermost first."""
    name = written_function(function).__qualname__
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    return [frame for frame in reversed(frames) if name.startswith(f"{frame.f_code.co_qualname}.")]


class Scope:
    """The names that a function's annotations can use."""

    def __init__(self, function: Callable[..., Any], frames: Sequence[FrameType]) -> None:
        written = written_function(function)
        self._globals: dict[str, Any] = getattr(written, "__globals__", {})
        self._locals = {name: value for frame in frames for name, value in frame.f_locals.items()}
        self._locals |= {each.__name__: each for each in getattr(written, "__type_params__", ())}

    def resolve(self, annotation: Any, check: Callable[[Any, dict[str, Any]], object]) -> Any:
        """The type, once `check` accepts it. `check` is also given the names in scope.

        A name under `if TYPE_CHECKING:` is imported now. The author never meant it to work at run time,
        so if it does not, the type is `Any`.
        """
        holder = type("Hints", (), {"__annotations__": {"hint": annotation}})
        names, imported = self._globals | self._locals, False
        while True:
            try:
                hint = get_type_hints(holder, self._globals, names, include_extras=True)["hint"]
                check(hint, names)
                return hint
            except Exception as error:
                missing = error.name if isinstance(error, NameError) and error.name not in names else None
                if statements := missing and self._only_for_type_checkers(missing):
                    imported = True
                    if _run(statements, names) and missing in names:
                        continue
                if imported:
                    return Any
                if missing:
                    raise BridgeError(
                        f"its type uses the name {missing}, which is not defined when the job is loaded; "
                        "import or define it outside any `if TYPE_CHECKING:`"
                    ) from None
                raise

    def _only_for_type_checkers(self, name: str) -> list[ast.stmt]:
        source = "".join(linecache.getlines(self._globals.get("__file__", ""), self._globals))
        return [each for each in _guarded_statements(source) if name in _names_bound_by(each)]


@functools.lru_cache(maxsize=8)
def _guarded_statements(source: str) -> list[ast.stmt]:
    return [
        statement
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.If) and ast.unparse(node.test).rpartition(".")[2] == "TYPE_CHECKING"
        for statement in node.body
    ]


def _names_bound_by(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        match node:
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.Name(id=name, ctx=ast.Store()) | ast.ClassDef(name=name):
                names.add(name)
    return names


def _run(statements: list[ast.stmt], names: dict[str, Any]) -> bool:
    try:
        exec(compile(ast.Module(statements, []), "<TYPE_CHECKING>", "exec"), names)
    except Exception:
        return False
    return True

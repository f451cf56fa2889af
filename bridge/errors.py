"""The root of the errors that a person can act on, and the wording of pydantic's errors."""

from collections.abc import Callable, Sequence
from typing import Any

_MOST_PROBLEMS = 10
_PLAINER = {"extra_forbidden": "unknown field", "model_type": "must be a JSON object"}


class BridgeError(Exception):
    """Its text is one line that names the cause and, where there is one, the fix. It holds no secret."""


def explain(
    problems: Sequence[Any],
    field: Callable[[Any], Any] = lambda loc: loc or ["body"],
    hide: Sequence[str] = (),
) -> str:
    """Words pydantic's `errors()`. `field` picks what to show of each location; `hide` lists error types."""
    texts = []
    for problem in problems[:_MOST_PROBLEMS]:
        name = ".".join(str(part)[:64] for part in field(problem["loc"]))
        text = (
            "Input is not valid" if problem["type"] in hide else problem["msg"].removeprefix("Value error, ")
        )
        texts.append(": ".join(filter(None, [name, _PLAINER.get(problem["type"], text)])))
    return "; ".join(texts)

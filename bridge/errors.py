"""The root of the errors that a person can act on, and the wording of pydantic's errors."""

import re
from collections.abc import Callable, Sequence
from typing import Any

_MOST_PROBLEMS = 10
_PLAINER = {"extra_forbidden": "unknown field", "model_type": "must be a JSON object"}


class BridgeError(Exception):
    """Its text is one line that names the cause and, where there is one, the fix. It holds no secret."""


def if_a_name(part: int | str) -> int | str:
    """An unknown field is named if it could be a misspelt one. Any other text may be the sender's data."""
    return part if isinstance(part, int) or re.fullmatch(r"[A-Za-z_-]{1,32}", part) else "*"


def explain(
    problems: Sequence[Any],
    field: Callable[[Any], Any] = lambda loc: map(if_a_name, loc or ["body"]),
    cause: Callable[[Any], str | None] = lambda _: None,
) -> str:
    """Words pydantic's `errors()`. `field` picks what to show of a location; `cause` can reword a problem."""
    texts = []
    for problem in problems[:_MOST_PROBLEMS]:
        name = ".".join(str(part)[:64] for part in field(problem["loc"]))
        usual = _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        texts.append(": ".join(filter(None, [name, cause(problem) or usual])))
    return "; ".join(texts)

"""The error for a setting that needs one of the package's extras, when that is not installed."""

from importlib.util import find_spec
from typing import Literal

from bridge.errors import BridgeError


class MissingExtraError(BridgeError):
    """Its text ends with the command to run."""


def require_extra(extra: Literal["postgres", "entra", "otel", "redis"], module: str, needed_by: str) -> None:
    """Checks that the extra's `module` is installed, without the cost of importing it."""
    try:
        if find_spec(module):
            return
    except ModuleNotFoundError:  # a package above it is missing too
        pass
    raise MissingExtraError(
        f"{needed_by} needs the {extra} extra; in the servicebus-bridge folder, run: pip install '.[{extra}]'"
    )

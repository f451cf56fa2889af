"""The errors that callers are told of, and the logging of unexpected ones."""

import traceback
from typing import Any

import structlog

from bridge.errors import BridgeError

log = structlog.get_logger()


class ApiError(BridgeError):
    """Becomes an HTTP error reply. Its text names the field at fault and never repeats a value."""

    def __init__(self, code: int, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.headers = headers


def log_unexpected(event: str, error: Exception, **details: Any) -> None:
    """Leaves out the error's own text, because a database's error may quote a job's arguments."""
    where = "".join(traceback.format_tb(error.__traceback__))
    log.error(event, error=type(error).__name__, where=where, **details)

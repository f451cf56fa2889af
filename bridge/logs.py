"""Structured logs on stderr: readable on a terminal, JSON lines anywhere else."""

import logging
import sys
from contextlib import suppress
from typing import Annotated, Literal, TextIO, cast

import structlog
from pydantic import BeforeValidator, Field
from structlog.typing import Processor

from bridge.settings import Settings

# These libraries log URLs, frames and tokens.
_QUIET_LIBRARIES = ("azure", "httpx", "httpcore", "aiohttp", "alembic")


class LogSettings(Settings):
    level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = Field(
        "info", alias="SBRIDGE_LOG_LEVEL"
    )
    """The lowest level that is logged: `debug`, `info`, `warning` or `error`."""


class _Stderr:
    """A process must still be able to stop once its terminal or its pipe has closed."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line)

    def flush(self) -> None:
        """Python writes stderr out line by line."""


def log_level() -> int:
    return logging.getLevelNamesMapping()[LogSettings.load().level.upper()]


def configure_logs(*first: Processor, library_level: int = logging.CRITICAL) -> logging.Handler:
    """Gives the handler that it puts on the root logger. The processors in `first` see every line."""
    level = log_level()
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    processors: list[Processor] = [
        *first,
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(cast("TextIO", _Stderr())),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=processors))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for name in _QUIET_LIBRARIES:
        logging.getLogger(name).setLevel(library_level)
    return handler

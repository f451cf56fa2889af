"""Logging in a process that runs jobs. It all goes through `logging`, where users and Sentry see it."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

from structlog.typing import EventDict

from bridge.jobs.running.running_job import running
from bridge.logs import configure_logs, log_level
from bridge.worker.execution import integrations, tracebacks

_LOGGER = "bridge.worker"
_NO_JOB = dict.fromkeys(["job_id", "attempt", "kind", "correlation_id", "trace_id"])
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_LINE_FIELDS = {"event", "level", "logger", "timestamp", "exception"}
# A handler of the user's that raises must not cost an attempt its report.
_despite_handlers = contextlib.suppress(Exception)


def log(level: int, event: str, **fields: object) -> None:
    with _despite_handlers:
        _logger().log(level, event, extra=fields)


def log_exception(event: str, labels: Mapping[str, object], error: BaseException) -> None:
    """Sentry gets the exception. Formatters print `exc_text` instead, which cannot quote an argument."""
    logger = _logger()
    if logger.isEnabledFor(logging.ERROR):
        exc_info = type(error), error, tracebacks.users_part(error)
        fields = {**labels, "error": type(error).__name__}
        record = logger.makeRecord(_LOGGER, logging.ERROR, __file__, 0, event, (), exc_info, extra=fields)
        record.exc_text = tracebacks.without_texts(error)
        with _despite_handlers, integrations.sentry_event_for(record):
            logger.handle(record)


def configure_job_logs() -> None:
    """Shows jobs' lines at the worker's level, until the user's own configuration takes them over."""
    handler = configure_logs(_add_fields, library_level=max(log_level(), logging.WARNING))
    handler.addFilter(lambda record: not _is_on_the_console(record, handler))
    logging.root.setLevel(log_level())
    logging.lastResort = handler  # for a configuration that leaves the root logger no handler
    _label_records()
    _give_way_to_basic_config(handler)


def _logger() -> logging.Logger:
    logger = logging.getLogger(_LOGGER)
    logger.disabled = False  # by default, `dictConfig` disables every logger that exists
    return logger


def _labels() -> Mapping[str, object]:
    return attempt.source.labels if (attempt := running.get(None)) else {}


def _add_fields(_wrapped: object, _method: str, line: EventDict) -> EventDict:
    labels = _labels()
    if record := line.get("_record"):
        line["logger"] = record.name
        for name, value in vars(record).items():
            if name in _STANDARD_FIELDS or (name in _NO_JOB and value is None):
                continue
            clashes = name in _LINE_FIELDS or (name in labels and value is not labels[name])
            line[f"extra_{name}" if clashes else name] = _as_json(value)
        if record.name == _LOGGER and line.pop("exc_info", None):
            line["traceback"] = record.exc_text
    return {**labels, **line}


def _as_json(value: object) -> object:
    """No `extra` field may cost its line or spoil its JSON."""
    if value is None or isinstance(value, str | int):
        return value
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=_as_text))
    except (TypeError, ValueError, RecursionError):
        return repr(value)


def _as_text(value: object) -> str:
    return str(value) if isinstance(value, date | UUID | Decimal) else repr(value)


def _label_records() -> None:
    """Lets a user's format name `%(job_id)s`. With a record factory, `extra={"kind": ...}` would raise."""
    make_record = logging.Logger.makeRecord

    def make_labelled_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        for name, value in {**_NO_JOB, **_labels()}.items():
            vars(record).setdefault(name, value)
        return record

    logging.Logger.makeRecord = make_labelled_record  # type: ignore[method-assign]


def _give_way_to_basic_config(handler: logging.Handler) -> None:
    """`basicConfig` does nothing while the root logger has a handler, so ours would void the user's call."""
    basic_config = logging.basicConfig

    def configure(**options: Any) -> None:
        if options.keys() - {"level"}:
            logging.root.removeHandler(handler)
        elif logging.root.handlers == [handler] and options.get("level") is not None:
            logging.root.setLevel(options["level"])
        basic_config(**options)

    logging.basicConfig = configure


def _is_on_the_console(record: logging.LogRecord, ours: logging.Handler) -> bool:
    """Whether a handler of the user's writes the record to stdout or stderr."""
    return any(
        each is not ours
        and getattr(each, "stream", None) in (sys.stdout, sys.stderr)
        and record.levelno >= each.level
        and each.filter(record)
        for each in _handlers(logging.getLogger(record.name))
    )


def _handlers(logger: logging.Logger) -> Iterator[logging.Handler]:
    yield from logger.handlers
    if logger.propagate and logger.parent:
        yield from _handlers(logger.parent)

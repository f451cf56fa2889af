"""What Django and Sentry need around each job. Neither is imported unless the user's code has done so."""

import contextlib
import importlib
import logging
import sys
from collections.abc import AsyncIterator, Iterator

_NO_SCOPE = contextlib.nullcontext()


def uses_django() -> bool:
    if "django.db" not in sys.modules:
        return False
    # Another job's thread may be halfway through the import.
    return hasattr(sys.modules["django.db"], "connections") and sys.modules["django.conf"].settings.configured


def close_django_connections() -> None:
    """Closes this thread's connections as Celery does, so that no job inherits a broken one."""
    if not uses_django():
        return
    for connection in sys.modules["django.db"].connections.all(initialized_only=True):
        with contextlib.suppress(Exception):  # closing a broken connection may fail, and still drops it
            connection.close()
    if cache := sys.modules.get("django.core.cache"):
        with contextlib.suppress(Exception):
            cache.close_caches()


def own_django_thread() -> contextlib.AbstractAsyncContextManager[None]:
    """Django runs all async queries in one thread, where closing the connection would hurt other jobs."""
    return _new_django_thread() if uses_django() else _NO_SCOPE


@contextlib.asynccontextmanager
async def _new_django_thread() -> AsyncIterator[None]:
    from asgiref.sync import ThreadSensitiveContext, sync_to_async

    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync_to_async(close_django_connections)()


def own_sentry_scope() -> contextlib.AbstractContextManager[object]:
    """Keeps one job's tags and breadcrumbs out of another's events."""
    isolate = getattr(sys.modules.get("sentry_sdk"), "isolation_scope", None)
    return isolate() if isolate else _NO_SCOPE


@contextlib.contextmanager
def sentry_event_for(record: logging.LogRecord) -> Iterator[None]:
    """Makes one unless logging the record in this block has. By default, Sentry 3 makes none from logs."""
    last_event = getattr(sys.modules.get("sentry_sdk"), "last_event_id", None)
    before = last_event and last_event()
    yield
    if last_event and last_event() == before:
        importlib.import_module("sentry_sdk.integrations.logging").EventHandler().handle(record)


def flush_sentry() -> None:
    if flush := getattr(sys.modules.get("sentry_sdk"), "flush", None):
        flush()

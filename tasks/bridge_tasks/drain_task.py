"""The drain task and its beat entry."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from celery import Celery, signals

TASK_NAME = "bridge_tasks.drain"


def add_drain_task(app: Celery, tick_seconds: float) -> None:
    """The first tick is due at once, and each expires when the next is due, so ticks never pile up."""

    def drain() -> None:
        """One tick. It takes effect in `on_tick`."""

    app.task(drain, name=TASK_NAME, ignore_result=True, shared=False)

    def schedule(**_: Any) -> None:
        entry = {
            "task": TASK_NAME,
            "schedule": tick_seconds,
            "options": {"expires": tick_seconds},
            "last_run_at": datetime.fromtimestamp(0, UTC),
        }
        app.conf.beat_schedule.setdefault(TASK_NAME, entry)

    # The app may load its configuration, or assign a schedule of its own, after this call.
    for later in (app.on_after_configure, app.on_after_finalize):
        later.connect(schedule, weak=False)
    if app.configured:
        schedule()


def on_tick(grant: Callable[[float], None], tick_seconds: float) -> None:
    """Calls `grant` with the seconds until the next tick, in the worker's main process whatever its pool."""

    def received(request: Any, **_: Any) -> None:
        if request.name == TASK_NAME:
            left = (request.expires - datetime.now(UTC)).total_seconds() if request.expires else tick_seconds
            grant(min(left, tick_seconds))

    signals.task_received.connect(received, weak=False)

"""The drain task and its beat entry."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from celery import Celery, Task, signals
from celery.beat import Scheduler, Service

TASK_NAME = "bridge_tasks.drain"
_LONG_AGO = datetime.fromtimestamp(0, UTC)


def add_drain_task(app: Celery, tick_seconds: float, grant_budget: Callable[[float], None]) -> None:
    """`grant_budget` tells the worker's replica of a tick, and of the seconds until the next one."""

    def drain(task: Task) -> None:
        """One tick: each route may receive its `max_messages`. The replica does that in the background."""
        seconds = tick_seconds
        if expires := task.request.expires:
            seconds = min(seconds, (datetime.fromisoformat(expires) - datetime.now(UTC)).total_seconds())
        grant_budget(seconds)

    app.task(drain, name=TASK_NAME, bind=True, ignore_result=True, shared=False)
    _schedule(app, tick_seconds)


def _schedule(app: Celery, tick_seconds: float) -> None:
    """The first tick is due at once, and each expires when the next is due, so ticks never pile up."""

    def add_entry(**_: Any) -> None:
        entry = {
            "task": TASK_NAME,
            "schedule": tick_seconds,
            "options": {"expires": tick_seconds},
            "last_run_at": _LONG_AGO,
        }
        app.conf.beat_schedule.setdefault(TASK_NAME, entry)

    def on_beat_start(sender: Service, **_: Any) -> None:
        if sender.app is app:
            _tick_on_when_the_clock_is_set_back(sender.scheduler, tick_seconds)

    # The app may load its configuration, or assign a schedule of its own, after this call.
    for later in (app.on_after_configure, app.on_after_finalize):
        later.connect(add_entry, weak=False)
    if app.configured:
        add_entry()
    signals.beat_init.connect(on_beat_start, weak=False)


def _tick_on_when_the_clock_is_set_back(scheduler: Scheduler, tick_seconds: float) -> None:
    """Beat would wait for the wall clock to reach the last tick's time again. The scheduler may be any."""
    run_what_is_due = scheduler.tick

    def tick() -> float:
        entry = scheduler.schedule.get(TASK_NAME)
        interval = getattr(entry and entry.schedule, "seconds", None)  # the app may have set a crontab
        if interval and entry.is_due()[1] > interval:
            entry.last_run_at = _LONG_AGO
            scheduler.populate_heap()
        return min(run_what_is_due() or 0, tick_seconds)

    scheduler.tick = tick

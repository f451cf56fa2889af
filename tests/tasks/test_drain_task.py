from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery, signals
from celery.beat import Service

from bridge_tasks.drain_task import TASK_NAME, add_drain_task


@pytest.fixture(autouse=True)
def _settings():
    """These tests need no bus and no process."""


@pytest.fixture
def granted():
    return []


@pytest.fixture
def app(granted):
    with Celery(set_as_current=False) as ours:
        add_drain_task(ours, 30, granted.append)
        yield ours


def test_the_task_grants_a_budget_until_the_next_tick(app, granted):
    drain = app.tasks[TASK_NAME]
    for left in (10, 600):
        drain.push_request(expires=(datetime.now(UTC) + timedelta(seconds=left)).isoformat())
        drain.run()
    assert 0 < granted[0] <= 10 and granted[1] == 30


@pytest.mark.parametrize("steps", [{100: -600}, {100: 8 * 86400, 130: -8 * 86400}])
def test_ticks_go_on_when_the_clock_is_set(app, steps):
    start, passed, ticks = datetime.now(UTC), 0, []
    app.now = lambda: start + timedelta(seconds=passed + sum(by for at, by in steps.items() if passed >= at))
    app.conf.beat_schedule["own"] = {"task": "own", "schedule": 7}
    beat = Service(app, scheduler_cls="celery.beat:Scheduler")
    beat.scheduler.producer = None
    beat.scheduler.apply_entry = lambda entry, **_: entry.name == TASK_NAME and ticks.append(passed)
    signals.beat_init.send(sender=beat)
    while passed < 400:
        passed += max(0.01, beat.scheduler.tick())
    assert max(later - at for at, later in zip(ticks, [*ticks[1:], 400], strict=True)) <= 61
    assert len(ticks) <= 400 / 30 + 3

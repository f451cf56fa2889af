"""The app, its beat schedule and its one task."""

import sys
from datetime import UTC, datetime
from typing import Any

from celery import Celery, signals

from bridge.errors import BridgeError
from bridge.logs import configure_logs
from bridge.settings import export_env_file
from tasks.settings import CelerySettings
from tasks.worker import EMBEDDED_BROKER, Beat, Worker

try:
    export_env_file()
    configure_logs()
    settings = CelerySettings.load()
except BridgeError as error:
    sys.exit(f"error: {error}")

signals.setup_logging.connect(lambda **_: None, weak=False)  # or Celery would replace our logs with its own

app = Celery("tasks", broker=settings.broker_url or EMBEDDED_BROKER)
app.Worker = app.subclass_with_self(Worker)
app.Beat = app.subclass_with_self(Beat)
app.conf.update(
    task_default_queue="servicebus-bridge",
    task_ignore_result=True,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,  # a worker inside a tick could not answer
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={} if settings.broker_url else {"polling_interval": 0.1},
    beat_scheduler="celery.beat:Scheduler",  # keeps no file
    beat_schedule={
        "drain": {
            "task": "tasks.drain",
            "schedule": settings.tick_seconds,
            "options": {"expires": settings.tick_seconds},
            "last_run_at": datetime.fromtimestamp(0, UTC),  # so the first tick is due at once
        }
    },
)


@app.task(name="tasks.drain", bind=True)  # type: ignore[untyped-decorator]
def drain(task: Any) -> None:
    """One tick. It expires when the next beat is due, and so does its follow-up: one chain runs at most."""
    expires = task.request.expires and datetime.fromisoformat(task.request.expires)
    seconds = (expires - datetime.now(UTC)).total_seconds() if expires else settings.tick_seconds
    task.app.replica.tick(min(seconds, settings.tick_seconds))

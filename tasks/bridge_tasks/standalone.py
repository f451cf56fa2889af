"""The bridge's own Celery app, for `sbridge run` and `celery -A bridge_tasks`."""

import sys

from celery import Celery, signals

from bridge.errors import BridgeError
from bridge.logs import configure_logs
from bridge.settings import export_env_file
from bridge_tasks.drain_task import add_drain_task
from bridge_tasks.replica import ProcessReplica
from bridge_tasks.settings import CelerySettings
from bridge_tasks.standalone_worker import EMBEDDED_BROKER, StandaloneBeat, StandaloneWorker

_EMBEDDED_OPTIONS = {"polling_interval": 0.1}

try:
    export_env_file()
    configure_logs()
    settings = CelerySettings.load()
except BridgeError as error:
    sys.exit(f"error: {error}")

signals.setup_logging.connect(lambda **_: None, weak=False)  # or Celery would replace our logs with its own

# The environment may also describe the Django project and the result backend of an app that is the target.
app = Celery("bridge_tasks", broker=settings.broker_url or EMBEDDED_BROKER, fixups=[])
app.backend_cls = "disabled"
app.Worker = app.subclass_with_self(StandaloneWorker)
app.Beat = app.subclass_with_self(StandaloneBeat)
app.conf.update(
    task_default_queue="servicebus-bridge",
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={} if settings.broker_url else _EMBEDDED_OPTIONS,
    beat_scheduler="celery.beat:Scheduler",  # keeps no file
)
add_drain_task(app, settings.tick_seconds, lambda seconds: ProcessReplica.running.tick(seconds))


def use_embedded_broker() -> None:
    """CELERY_BROKER_URL may be the broker of a target, whose outage must not stop the ticks."""
    app.conf.broker_read_url = app.conf.broker_write_url = EMBEDDED_BROKER
    app.conf.broker_transport_options = _EMBEDDED_OPTIONS

"""A setting that needs a missing extra stops the start with the command that installs it."""

import sys

import pytest

from tests.support.processes import free_port

# As after a plain install, none of these can be found or imported.
PLAIN_SBRIDGE = """
import sys
for name in ("psycopg", "azure.identity", "opentelemetry.sdk", "opentelemetry.exporter", "grpc", "redis"):
    sys.modules[name] = None
from bridge.cli.main import main
main()
"""
NOWHERE = f"127.0.0.1:{free_port()}"
POSTGRESQL = f"postgresql://me@{NOWHERE}/db"
COLLECTOR = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{NOWHERE}"}


@pytest.mark.parametrize(
    ("command", "settings", "extra"),
    [
        ("run", {"BRIDGE_DATABASE_URL": POSTGRESQL}, "postgres"),
        ("queue --port=0", {"QUEUE_DATABASE_URL": POSTGRESQL}, "postgres"),
        ("run", {"SERVICEBUS_CONNECTION_STRING": None, "SERVICEBUS_NAMESPACE_FQDN": "bus.invalid"}, "entra"),
        ("run", {"BRIDGE_TARGET_ENTRA_SCOPE": "api://jobs/.default"}, "entra"),
        ("run", COLLECTOR, "otel"),
        ("queue --port=0", COLLECTOR, "otel"),
        ("work --jobs=bridge.demo.jobs", COLLECTOR, "otel"),
        ("run", {"CELERY_BROKER_URL": f"redis://{NOWHERE}"}, "redis"),
    ],
)
def test_the_cure_is_one_line(sbridge, bridge, command, settings, extra):
    sbridge.settings = bridge.settings | {"QUEUE_URL": f"http://{NOWHERE}"}
    started = sbridge.spawn(sys.executable, "-c", PLAIN_SBRIDGE, *command.split(), **settings)
    assert started.code == 1
    [line] = started.stderr.splitlines()
    assert line.startswith("error: ") and line.endswith(f"run: pip install '.[{extra}]'")


def test_checking_routes_needs_no_extra(sbridge):
    (sbridge.folder / "routes.toml").write_text('[routes.orders]\nrequest_queue = "orders"\n')
    assert sbridge.spawn(sys.executable, "-c", PLAIN_SBRIDGE, "routes", "check", "routes.toml").code == 0

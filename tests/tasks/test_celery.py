"""The bridge as Celery runs it, in real processes."""

import json
import signal
import sys

import httpx
import pytest
import redis

from tests.support.bridge import message
from tests.support.processes import BIN, free_port
from tests.support.target import Answer
from tests.support.waiting import until


def events(process):
    return [json.loads(line)["event"] for line in process.stderr.splitlines() if line.startswith("{")]


def test_the_first_tick_runs_at_start_and_keeps_to_the_ceiling(sbridge, bus):
    (sbridge.folder / "tasks.py").write_text("raise SystemExit('the wrong tasks')")
    bus.send(*map(message, range(30)))
    port = free_port()
    process = sbridge.start(
        "run",
        SERVICEBUS_DRAIN_MAX_MESSAGES=10,
        CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS=3600,
        BRIDGE_METRICS_PORT=port,
    )
    until(lambda: "ceiling_reached" in events(process) and bus.counts().completed == 10, bus.counts)
    assert bus.counts().deliveries == 10
    assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code == 200
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text.splitlines()
    assert {'bridge_outcomes_total{outcome="accepted",reason=""} 10.0', "bridge_gate_open 1.0"} <= set(
        metrics
    )
    assert process.terminate() == 0


def test_catch_up_needs_no_second_beat(sbridge, bus, target):
    bus.send(*map(message, range(300)))
    process = sbridge.spawn(
        BIN / "celery",
        "-A",
        "bridge_tasks",
        "worker",
        "-B",
        SERVICEBUS_DRAIN_CATCH_UP="true",
        CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS=3600,
    )
    until(lambda: bus.counts().completed == 300, bus.counts)
    process.popen.send_signal(signal.SIGINT)
    assert (process.code, len(target.calls)) == (0, 300)


def test_worker_and_beat_run_apart_on_redis_and_stale_ticks_expire(sbridge, bus, redis_url):
    sbridge.settings |= {
        "CELERY_BROKER_URL": redis_url,
        "CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS": 0.5,
        "SERVICEBUS_DRAIN_MAX_MESSAGES": 2,
    }
    broker, metrics_port = redis.Redis.from_url(redis_url), free_port()
    bus.send(*map(message, range(10)))
    beat = sbridge.spawn(BIN / "celery", "-A", "bridge_tasks", "beat", SERVICEBUS_CONNECTION_STRING=None)
    until(lambda: broker.llen("servicebus-bridge") >= 5, "ticks to pile up")
    beat.kill()

    worker = sbridge.spawn(BIN / "celery", "-A", "bridge_tasks", "worker", BRIDGE_METRICS_PORT=metrics_port)
    until(lambda: broker.llen("servicebus-bridge") == 0 and "bus_connected" in events(worker))
    health = f"http://127.0.0.1:{metrics_port}/healthz"
    until(lambda: httpx.get(health, trust_env=False).status_code == 503, "liveness to fail without ticks")
    assert bus.counts().completed <= 2

    sbridge.spawn(BIN / "celery", "-A", "bridge_tasks", "beat")
    until(lambda: bus.counts().completed == 10, bus.counts)
    assert worker.terminate() == 0


@pytest.mark.parametrize("part", ["worker", "beat"])
def test_a_part_alone_needs_a_broker(sbridge, part):
    process = sbridge.spawn(BIN / "celery", "-A", "bridge_tasks", part)
    assert process.code == 1
    assert "CELERY_BROKER_URL" in process.stderr


def test_the_process_exits_if_beat_dies(sbridge):
    broken = (
        "from celery.beat import Scheduler; Scheduler.tick = None; from bridge.cli.main import main; main()"
    )
    process = sbridge.spawn(sys.executable, "-c", broken, "run")
    assert process.code == 1
    assert "crashed" in events(process)


def test_a_session_entity_stops_the_start_and_names_the_setting(sbridge, bridge, start_bus):
    bridge.use(start_bus(session_queues=["requests"]))
    assert sbridge.run("run", code=1).stderr.endswith("requires sessions: set SERVICEBUS_SESSIONS=true\n")


def test_drain_prints_its_counts_and_exits_75_in_an_outage(sbridge, bus, target):
    target.always(503)
    bus.send(message(1))
    counts = json.loads(sbridge.run("drain", "--json", code=75).stdout)
    assert counts == {
        "received": 1,
        "submitted": 0,
        "duplicates": 0,
        "completed": 0,
        "dead_lettered": 0,
        "abandoned": 1,
    }


def test_logs_hold_no_body_and_no_secret(sbridge, bus, target):
    target.script = lambda call: Answer(422, call.body)
    bus.send(message("private", "a"), "private text")
    logs = sbridge.run("drain", SBRIDGE_LOG_LEVEL="debug", BRIDGE_TARGET_TOKEN="private-token").stderr
    assert "Rejected422" in logs and "MalformedMessage" in logs
    assert "private" not in logs and "SharedAccess" not in logs

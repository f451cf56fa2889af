"""What turns export on, whose provider is used, and what happens without tracing or a collector."""

import select
import socket
import sys
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from bridge import BridgeError, Client
from bridge.tracing.export import exporter_names, start_export
from bridge.tracing.spans import has_provider
from tests.support.collector import Collector
from tests.support.queue import RunningQueue
from tests.support.waiting import PATIENCE, until

JOBS = Path(__file__).with_name("jobs.py")
TRACE = {"traceparent": f"00-{1:032x}-{2:016x}-01", "tracestate": "a=1"}
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "never used"}
GRPC = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}


@pytest.fixture
def run_family(sbridge, tmp_path):
    """Runs a parent and its child through a queue that has tracing off, and stops the worker."""

    def run(is_done=lambda: True, **settings):
        with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue, Client(queue.url) as client:
            worker = sbridge.start("work", "--jobs", JOBS, QUEUE_URL=queue.url, **settings)
            client.wait(queue.add(kind="parent", args={"secret": "x"}, headers=TRACE))
            [child] = until(lambda: queue.jobs(kind="child", status="succeeded"))
            until(is_done)
            assert worker.terminate() == 0
            return child, worker.stderr

    return run


@pytest.mark.parametrize(
    ("variables", "names"),
    [
        ({"OTEL_SERVICE_NAME": "a", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "never used"}, []),
        (ENDPOINT, ["otlp_proto_http"]),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "never used"} | GRPC, ["otlp_proto_grpc"]),
        (ENDPOINT | GRPC | {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, ["otlp_proto_http"]),
        ({"OTEL_TRACES_EXPORTER": "OTLP, console"}, ["otlp_proto_http", "console"]),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, []),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "True"}, []),
    ],
)
def test_the_variables_choose_the_exporters(variables, names):
    assert exporter_names(variables) == names


@pytest.mark.parametrize(("exporter", "cause"), [("otlp", "not http/json"), ("nothing", "names nothing")])
def test_a_bad_variable_is_logged_and_stops_nothing(exporter, cause, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporter)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with capture_logs() as logs:
        start_export("a")
    assert cause in logs[0]["cause"] and not has_provider()


@pytest.mark.parametrize(
    ("variables", "missing"),
    [
        ({"OTEL_TRACES_EXPORTER": "console"}, "opentelemetry.sdk.trace"),
        (ENDPOINT, "opentelemetry.exporter.otlp.proto.http"),
        (ENDPOINT | GRPC, "opentelemetry.exporter.otlp.proto.grpc"),
    ],
)
def test_a_missing_package_stops_the_start_only_if_export_is_asked_for(variables, missing, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    start_export("a")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BridgeError, match=r"pip install '\.\[otel\]'"):
        start_export("a")


def test_with_tracing_off_the_context_passes_through_and_the_sdk_is_not_loaded(run_family):
    child, log = run_family(PYTHONPROFILEIMPORTTIME=1)
    assert child.items() >= TRACE.items()
    assert f'"trace_id": "{1:032x}"' in log
    assert "opentelemetry.trace" in log and "opentelemetry.sdk" not in log


def test_a_startup_hooks_provider_is_used_in_place_of_ours(run_family):
    with Collector() as own, Collector() as other:
        run_family(
            lambda: "process parent > process child > own work" in own.paths(f"{1:032x}"),
            OWN_COLLECTOR=own.settings["OTEL_EXPORTER_OTLP_ENDPOINT"],
            OTEL_BSP_SCHEDULE_DELAY=20,
            **other.settings,
        )
    assert {span.service for span in own.spans()} == {"own"} and other.exports == []


def test_a_collector_that_never_answers_holds_up_neither_jobs_nor_the_exit(run_family):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        _, log = run_family(
            lambda: select.select([silent], [], [], 0)[0],  # it has tried
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT=600,
            OTEL_EXPORTER_OTLP_HEADERS="Bearer s3cret",
            OTEL_BSP_SCHEDULE_DELAY=1,
        )
    assert "OTEL_EXPORTER_OTLP_HEADERS" in log and "s3cret" not in log


@pytest.mark.parametrize(
    ("sampler", "recorded"), [(None, True), ("", True), ("parentbased_always_on", False)]
)
def test_a_parent_that_is_not_sampled_counts_only_for_a_sampler_that_was_chosen(sbridge, sampler, recorded):
    program = f"""
from bridge.tracing import export, spans, trace_context
export.start_export("test")
parent = trace_context.parse("00-{1:032x}-{2:016x}-00", None)
print(spans.MessagingTracer("process", {{}}).start("job", parent, {{}}).is_recording())
"""
    settings = {"OTEL_TRACES_EXPORTER": "console", "OTEL_TRACES_SAMPLER": sampler}
    process = sbridge.spawn(sys.executable, "-c", program, **settings)
    assert (process.code, process.stdout) == (0, f"{recorded}\n")


def test_grpc_export_is_flushed_at_exit_and_a_dead_collector_does_not_prevent_the_exit(sbridge):
    program = """
import sys
from opentelemetry import trace
from bridge.tracing.export import flush_spans, start_export
start_export("default")
trace.get_tracer("test").start_span("work").end()
flush_spans(float(sys.argv[1]))
"""
    with Collector("grpc") as collector:
        sbridge.settings = collector.settings | {"OTEL_RESOURCE_ATTRIBUTES": "service.name=mine"}
        assert sbridge.spawn(sys.executable, "-c", program, PATIENCE).code == 0
    assert [(span.service, span.name) for span in collector.spans()] == [("mine", "work")]
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        dead = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}"}
        hurried = sbridge.spawn(sys.executable, "-c", program, 0.2, **dead, OTEL_EXPORTER_OTLP_TIMEOUT=600)
        assert hurried.code == 0

"""One trace through a real queue, worker and bridge, as an OTLP receiver sees it."""

import json
import secrets
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from azure.servicebus import ServiceBusMessage
from opentelemetry.sdk.trace import TracerProvider

from bridge import Client, Coalesce, call
from bridge.localbus import LocalBus
from tests.docs.examples import blocks, write_if_named
from tests.support.bus import Bus
from tests.support.collector import Collector
from tests.support.processes import Launcher, free_port
from tests.support.waiting import until

SECRET = "s3cret-argument"
FAMILY = ["send parent", "process parent", "send child", "process child", "own work"]


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """The queue and a worker with this module's jobs and the guide's. Each test starts traces of its own."""
    with (
        Collector() as collector,
        LocalBus().in_thread() as bus,
        closing(Launcher(tmp_path_factory.mktemp("tracing"))) as sbridge,
    ):
        for _, text in blocks("guides/trace-requests.md"):
            write_if_named(text, sbridge.folder)
        with (sbridge.folder / "tasks.py").open("a") as tasks:
            tasks.write(Path(__file__).with_name("jobs.py").read_text())
        url = f"http://127.0.0.1:{(port := free_port())}"
        sbridge.settings = collector.settings | {
            "OTEL_BSP_SCHEDULE_DELAY": 20,
            "QUEUE_URL": url,
            "BRIDGE_TARGET_URL": f"{url}/v1/jobs",
            "SERVICEBUS_CONNECTION_STRING": bus.connection_string,
        }
        queue = sbridge.start("queue", "--port", port, "--jobs", "tasks.py")
        until(lambda: "queue_listening" in queue.stderr)
        worker = sbridge.start("work", "--jobs", "tasks.py")
        with Client(url) as client:
            yield SimpleNamespace(
                collector=collector, bus=Bus(bus), sbridge=sbridge, worker=worker, client=client, url=url
            )
        print(sbridge.report())


@contextmanager
def new_trace():
    """Its span is current, and is not exported."""
    with TracerProvider().get_tracer("test").start_as_current_span("caller") as span:
        ids = span.get_span_context()
        yield SimpleNamespace(id=f"{ids.trace_id:032x}", span_id=f"{ids.span_id:016x}")


def chain(*names):
    return [" > ".join(names[:length]) for length in range(1, len(names) + 1)]


def expect(system, trace_id, paths):
    """Waits until the trace has exactly these spans, and gives them."""
    collector = system.collector
    until(lambda: collector.paths(trace_id) == sorted(paths), lambda: collector.paths(trace_id))
    assert SECRET.encode() not in b"".join(collector.exports)
    return collector.spans(trace_id)


def named(name, spans):
    return [span for span in spans if span.name == name]


def test_the_guides_producer_gets_the_trace_that_the_guide_shows(system):
    assert system.sbridge.spawn(sys.executable, "producer.py").code == 0
    system.sbridge.run("drain", OTEL_BSP_SCHEDULE_DELAY=600_000)  # so only the flush at exit sends its span
    [shown] = [text for language, text in blocks("guides/trace-requests.md") if language == "text"]
    paths, names = [], []
    for line in shown.splitlines():
        names[line.count("  ") :] = [line.strip()]
        paths.append(" > ".join(names))
    [root] = named("checkout", system.collector.spans())
    spans = expect(system, root.trace_id, paths)
    assert {(span.name, span.service, span.kind) for span in spans} >= {
        ("process requests", "sbridge-bridge", "CONSUMER"),
        ("send bill", "sbridge-queue", "PRODUCER"),
        ("process bill", "sbridge-worker", "CONSUMER"),
    }


def test_each_message_of_a_bulk_stays_in_its_own_trace(system):
    body = json.dumps({"kind": "parent", "args": {"secret": SECRET}})
    first, second, unsampled, malformed = (secrets.token_hex(16) for _ in range(4))

    def message(text, trace_id, name="traceparent", flags="01"):
        properties = {name: f"00-{trace_id}-{1:016x}-{flags}", "tracestate": "a=1", "key": SECRET}
        return ServiceBusMessage(text, message_id=trace_id, application_properties=properties)

    system.bus.send(
        *(ServiceBusMessage(body) for _ in range(10)),  # the first ones go singly
        message(body, unsampled, "Diagnostic-Id", flags="00"),
        message(body, first),
        message(body, second, "Diagnostic-Id"),
        message(SECRET, malformed),
    )
    urls = {"BRIDGE_TARGET_URL": f"{system.url}/v1/jobs"}
    bridge = system.sbridge.start("run", **urls, OTEL_BSP_SCHEDULE_DELAY=600_000, OTEL_SERVICE_NAME="mine")
    until(lambda: not system.bus.active())
    assert bridge.terminate() == 0
    for trace_id in (first, second, unsampled):
        spans = expect(system, trace_id, chain("process requests", *FAMILY))
        [received], [attempt] = named("process requests", spans), named("process parent", spans)
        assert (received.service, received.parent_id) == ("mine", f"{1:016x}")
        assert {span.state for span in spans} == {"a=1"}
        assert received.attributes.items() >= {
            ("messaging.system", "servicebus"),
            ("messaging.operation.type", "process"),
            ("messaging.destination.name", "requests"),
            ("messaging.message.id", trace_id),
            ("sbridge.job.id", attempt.attributes["messaging.message.id"]),
        }
        [line] = [line for line in system.worker.stderr.splitlines() if trace_id in line]
        assert json.loads(line).items() >= {("event", "parent ran"), ("trace_id", trace_id)}
    [refused] = expect(system, malformed, ["process requests"])
    assert (refused.failed, refused.attributes["error.type"]) == (True, "MalformedMessage")


def test_a_submit_that_is_marked_as_not_sampled_gets_its_spans(system):
    trace_id = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace_id}-{1:016x}-00"}
    body = {"kind": "notify", "args": {"order": 1}}
    httpx.post(f"{system.url}/v1/jobs", json=body, headers=headers, trust_env=False).raise_for_status()
    expect(system, trace_id, chain("send notify", "process notify"))


def test_each_attempt_is_a_child_of_the_submit_and_names_only_its_errors_type(system):
    with new_trace() as trace:
        system.client.submit("flaky", {"secret": SECRET}, retry_delay=0)
    spans = expect(system, trace.id, ["send flaky", *["send flaky > process flaky"] * 3])
    assert named("send flaky", spans)[0].parent_id == trace.span_id
    assert {
        (*map(span.attributes.get, ["sbridge.job.attempt", "sbridge.outcome", "error.type"]), span.failed)
        for span in named("process flaky", spans)
    } == {(1, "failed", "KeyError", True), (2, "retry_later", None, False), (3, "succeeded", None, False)}


def test_a_coalesced_call_is_a_link(system):
    system.client.pause_queue("default")
    with new_trace() as first:
        system.client.submit("refresh", coalesce=Coalesce())
    with new_trace() as second:
        system.client.submit("refresh", coalesce=Coalesce())
    system.client.resume_queue("default")
    [coalesced] = expect(system, second.id, ["send refresh"])
    [attempt] = named("process refresh", expect(system, first.id, chain("send refresh", "process refresh")))
    assert (attempt.links, coalesced.attributes["sbridge.outcome"]) == ([coalesced.span_id], "coalesced")


def test_a_batch_its_callback_and_a_jobs_own_client_stay_in_the_trace(system):
    with new_trace() as trace:
        system.client.create_batch([call("with_own_client")], on_success=call("notify", {"order": 1}))
    members = chain("send batch", "process with_own_client", *FAMILY[2:])
    expect(system, trace.id, [*members, "send batch > process notify"])


def test_an_attempt_that_is_killed_for_its_timeout_has_a_span(system):
    with new_trace() as trace:
        system.client.submit("stuck", timeout=1, max_attempts=1)
    [attempt] = named("process stuck", expect(system, trace.id, chain("send stuck", "process stuck")))
    assert (attempt.failed, attempt.attributes["error.type"]) == (True, "TimeoutError")


def test_an_attempt_whose_process_dies_has_a_span(system):
    with new_trace() as trace:
        system.client.submit("dies_once")
    spans = expect(system, trace.id, ["send dies_once", *["send dies_once > process dies_once"] * 2])
    assert {
        (*map(span.attributes.get, ["sbridge.job.attempt", "sbridge.outcome", "error.type"]), span.failed)
        for span in named("process dies_once", spans)
    } == {(1, "crashed", "ProcessDied", True), (2, "succeeded", None, False)}


def test_the_queues_other_calls_make_no_spans(system):
    with new_trace() as trace:
        list(system.client.jobs(kind=SECRET))
        system.client.submit("notify", {"order": 1})
    expect(system, trace.id, chain("send notify", "process notify"))

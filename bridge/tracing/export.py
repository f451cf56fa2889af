"""Turns on the export of spans if the standard `OTEL_*` variables ask for it, and flushes them."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points

import structlog
from opentelemetry import trace

from bridge.errors import BridgeError
from bridge.extras import MissingExtraError, require_extra
from bridge.settings import read_environment
from bridge.tracing.spans import has_provider

log = structlog.get_logger()

FLUSH_SECONDS = 2
_MOST_WAITING_SPANS = 8192  # the SDK's 2,048 would overflow with three bulk submits
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


@contextlib.contextmanager
def exporting(service: str) -> Iterator[None]:
    start_export(service)
    try:
        yield
    finally:
        flush_spans()


def start_export(service: str) -> None:
    """`service` is the default `service.name`. A tracer provider that the user's code has set stays.

    Raises `MissingExtraError` if the variables ask for export, and its packages are not installed.
    """
    variables = {name: value for name, value in read_environment().items() if name.startswith("OTEL_")}
    # The variables may be meant for another program in the same environment, so a bad one stops no work.
    try:
        if not has_provider() and (names := exporter_names(variables)):
            _require_packages(names)
            os.environ.update(variables)  # the SDK then reads them trimmed, as other settings are
            trace.set_tracer_provider(_provider(service, names))
    except MissingExtraError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, BridgeError) else type(error).__name__
        log.error("tracing_not_started", cause=cause, fix="correct the OTEL_* variables")


def flush_spans(seconds: float = FLUSH_SECONDS) -> None:
    """The SDK ignores the timeout of a flush, so a collector that hangs is waited for in another thread."""
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        thread = threading.Thread(target=flush, name="flush-spans", daemon=True)
        thread.start()
        thread.join(seconds)


def exporter_names(variables: Mapping[str, str]) -> list[str]:
    """The entry points of the exporters that the variables ask for."""

    def otlp(option: str) -> str | None:
        for_traces = variables.get(f"OTEL_EXPORTER_OTLP_TRACES_{option}")
        return for_traces or variables.get(f"OTEL_EXPORTER_OTLP_{option}")

    chosen = variables.get("OTEL_TRACES_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    names = chosen.lower().replace(",", " ").split()
    if "none" in names or variables.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    protocol = (otlp("PROTOCOL") or "http/protobuf").lower()
    if "otlp" in names and protocol not in _OTLP_EXPORTERS:
        raise BridgeError(f"the OTLP protocol must be http/protobuf or grpc, not {protocol}")
    return [_OTLP_EXPORTERS[protocol] if name == "otlp" else name for name in names]


def _require_packages(exporters: list[str]) -> None:
    otlp = [name.replace("_", ".") for name in exporters if name in _OTLP_EXPORTERS.values()]
    for module in ["opentelemetry.sdk.trace", *(f"opentelemetry.exporter.{each}" for each in otlp)]:
        require_extra("otel", module, "exporting traces, as the OTEL_* variables ask,")


def _provider(service: str, exporters: list[str]) -> trace.TracerProvider:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    installed = entry_points(group="opentelemetry_traces_exporter")
    if missing := set(exporters) - installed.names:
        raise BridgeError(f"OTEL_TRACES_EXPORTER names {min(missing)}, which is not installed")
    logging.getLogger("opentelemetry.util.re").addFilter(_without_header)
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service}))
    # The SDK's default follows the parent, and Application Insights marks every parent as not sampled.
    sampler = None if os.environ.get("OTEL_TRACES_SAMPLER") else ALWAYS_ON
    provider = TracerProvider(sampler, resource, shutdown_on_exit=False)  # that would wait for 30 s
    most_waiting = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _MOST_WAITING_SPANS
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()(), most_waiting))
    return provider


def _without_header(record: logging.LogRecord) -> bool:
    """The SDK's warning quotes the header, which usually holds the collector's key."""
    record.msg, record.args = "an entry of OTEL_EXPORTER_OTLP_HEADERS is ignored: write name=value", ()
    return True

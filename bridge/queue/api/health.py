"""The routes that say how the queue is doing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from bridge.jobs import wire
from bridge.queue.api.bodies import Service, reply
from bridge.queue.faults import TIMER_FAILED
from bridge.queue.storage import reading
from bridge.queue.storage.sql import Row

router = APIRouter(tags=["Health"])

_TIMER_RETRIES_WITHIN = 5  # seconds


@router.get("/v1/ready")
async def ready(service: Service) -> Response:
    """200 while a write can commit and due jobs are started, and 503 otherwise. It needs no token.

    `faults` names the log events of unexpected errors in the last five minutes.
    """
    faults = {"faults": recent} if (recent := service.faults.recent()) else {}
    if service.faults.seconds_since(TIMER_FAILED) < _TIMER_RETRIES_WITHIN:
        return reply({"detail": "internal error in the timer; see the service's log", **faults}, 503)
    await service.prove_writable(None)
    return reply({"ready": True, **faults})


@router.get("/v1/stats", response_model=wire.Stats)
async def stats(service: Service) -> Response:
    """Exact counts of the jobs that are stored."""
    return reply(await service.store.read(reading.stats))


@router.get("/metrics", response_class=Response)
async def metrics(service: Service) -> Response:
    """Prometheus metrics. They come from the database, so services that share one report the same."""
    figures = _Figures(await service.store.read(reading.stats), await service.store.read(reading.outcomes))
    return Response(generate_latest(figures), media_type=CONTENT_TYPE_LATEST)


@dataclass
class _Figures(Collector):
    stats: reading.View
    outcomes: Sequence[Row]

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("sbridge_queue_jobs", "Stored jobs.", labels=["queue", "status"])
        paused = GaugeMetricFamily("sbridge_queue_paused", "1 while a queue is paused.", labels=["queue"])
        for queue, counts in self.stats["queues"].items():
            paused.add_metric([_label(queue)], queue in self.stats["paused"])
            for status, count in counts.items():
                jobs.add_metric([_label(queue), status], count)
        outcomes = CounterMetricFamily(
            "sbridge_queue_outcomes",
            "Submits coalesced, discarded or dropped, and jobs that succeeded, failed or were cancelled.",
            labels=["kind", "outcome"],
        )
        for kind, outcome, count in self.outcomes:
            outcomes.add_metric([_label(kind), outcome], int(count))
        yield from (jobs, paused, outcomes)


def _label(name: str) -> str:
    """Escapes the characters that a terminal would act on. Prometheus itself escapes only line feeds."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in name)

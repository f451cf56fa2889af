"""What a route counts, for Prometheus."""

from collections.abc import Callable
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from bridge.drain.domain.intake import Intake

_POST_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 90)
_AGE_BUCKETS = (0.1, 0.5, 1, 5, 30, 60, 300, 1800, 3600, 21600, 86400)


class Metrics:
    def __init__(self, intake: Intake) -> None:
        self.registry = CollectorRegistry()
        counter, timer = partial(Counter, registry=self.registry), partial(Histogram, registry=self.registry)
        self.outcome = cache(counter("bridge_outcomes", "Verdicts on messages", ["outcome", "reason"]).labels)
        self.post_seconds = timer("bridge_post_seconds", "From a POST to its answer", buckets=_POST_BUCKETS)
        age = "From a message's enqueue time to its final verdict"
        self.message_age_seconds = timer("bridge_message_age_seconds", age, buckets=_AGE_BUCKETS)
        outage = "0 during an outage of the target or the ledger"
        self.gauge("bridge_gate_open", outage, lambda: intake.synced and not intake.gate.is_shut)
        self.gauge("bridge_paused", "1 while paused", lambda: intake.paused)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, registry=self.registry).set_function(read)

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bridge.errors import BridgeError
from bridge.queue.settings import QueueSettings
from bridge.queue.storage import histograms
from tests.support.queue import Clock, ticket


def scrape(queue, name):
    """One metric's values, by the values of their labels."""
    families = text_string_to_metric_families(queue.request("GET", "/metrics").text)
    samples = [s for family in families for s in family.samples if s.name == f"sbridge_queue_{name}"]
    return {" ".join(sample.labels.values()): sample.value for sample in samples}


def oldest(queue):
    return scrape(queue, "oldest_due_seconds")


def test_the_oldest_due_job_is_counted_from_when_it_fell_due(queue):
    queue.add(queue="delayed", delay=90)
    queue.add(queue="tomorrow", delay=86_400)
    queue.add(queue="mixed", kind="first", priority=9)
    queue.add(queue="retried", retry_delay=0)
    job = queue.take(queues=["retried"], lease=600)
    queue.advance(70)
    queue.add(queue="mixed", kind="second")
    queue.fail(job)
    queue.advance(30)
    assert oldest(queue) == {"delayed": 10, "tomorrow": 0, "mixed": 100, "retried": 30}


def test_a_job_that_a_pause_or_a_policy_holds_is_not_overdue(queue):
    for _ in range(2):
        queue.add(queue="blocked", concurrency={"key": "one"})
        queue.add(queue="limited", rate_limit={"key": "slow", "limit": 1, "per": 500})
    assert len(queue.claim(lease=3600)) == 2
    queue.add(queue="paused")
    queue.add(queue="free")
    queue.post("/v1/queues/paused/pause")
    queue.advance(400)
    assert oldest(queue) == {"blocked": 0, "limited": 0, "paused": 0, "free": 400}
    queue.post("/v1/queues/paused/resume")
    queue.advance(200)
    assert oldest(queue) == {"blocked": 0, "limited": 600, "paused": 600, "free": 600}


def test_a_long_line_hides_neither_a_starved_job_nor_one_behind_parked_jobs(queue):
    queue.bulk([{"queue": "parked", "rate_limit": {"key": "slow", "limit": 1, "per": 500}}] * 30)
    queue.take(lease=3600)
    queue.add(queue="starved", priority=9)
    queue.advance(50)
    queue.bulk([{"queue": "starved"}] * 30 + [{"queue": "parked"}])
    queue.bulk([{"queue": "crowded", "kind": str(n)} for n in range(1000)])  # so little of each line is read
    queue.advance(5)
    assert oldest(queue) == {"starved": 55, "parked": 5, "crowded": 5}


def test_each_attempt_adds_one_wait_and_one_duration(queue):
    for name in ("waits", "durations"):  # other tests share this service
        setattr(queue.service.store, name, histograms.HistogramsByKind())
    queue.bulk([{"kind": "timed", "delay": 100}] * 4)
    queue.advance(102)
    early = queue.claim(2)
    queue.advance(10)
    late, failing = queue.claim(2)
    queue.advance(0.5)
    queue.finish(*early, late)
    queue.work(finished=[ticket(late, ok=True), ticket(failing, ok=False, error="it broke")])  # one repeat

    assert scrape(queue, "wait_seconds_sum")["timed"] == 2 * 2 + 2 * 12
    assert scrape(queue, "duration_seconds_sum")["timed"] == 2 * 10.5 + 2 * 0.5
    waits, durations = scrape(queue, "wait_seconds_bucket"), scrape(queue, "duration_seconds_bucket")
    assert [waits[f"timed {bound}"] for bound in ("1.0", "5.0", "15.0", "+Inf")] == [0, 2, 4, 4]
    assert [durations[f"timed {bound}"] for bound in ("0.25", "1.0", "15.0", "+Inf")] == [0, 2, 4, 4]


def test_kinds_past_the_limit_share_a_histogram(start):
    queue = start(clock=Clock())
    queue.bulk([{"kind": f"kind-{n}"} for n in range(histograms.MOST_KINDS + 20)])
    queue.finish(*queue.claim())
    for name in ("wait_seconds_count", "duration_seconds_count"):
        counts = scrape(queue, name)
        assert (len(counts), counts["(other)"]) == (histograms.MOST_KINDS + 1, 20)


def test_a_metrics_token_cannot_open_the_page_or_have_another_role(start):
    queue = start(QUEUE_METRICS_TOKENS="scraper")
    for path, code in (("/metrics", 200), ("/page/overview", 403), ("/metrics/", 403)):
        assert queue.request("GET", path, headers={"Authorization": "Bearer scraper"}).status_code == code
    assert queue.request("GET", "/metrics").status_code == 401
    with pytest.raises(BridgeError, match="QUEUE_METRICS_TOKENS also has another role"):
        QueueSettings.load(QUEUE_METRICS_TOKENS="same", QUEUE_ADMIN_TOKENS="same")

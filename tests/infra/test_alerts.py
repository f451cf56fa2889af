"""The alert rules fit the product and the runbook. .ci/lint-infra runs their own cases with promtool."""

import re
from pathlib import Path

import pytest

from tests.support.bridge import message
from tests.support.metrics import scrape
from tests.support.processes import free_port
from tests.support.queue import RunningQueue
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
RULES = (ROOT / "infra/prometheus/alerts.yaml").read_text()
ALERTS = set(re.findall(r"- alert: (\w+)", RULES))
METRIC = r"\b(?:bridge|sbridge_queue)_[a-z_]+"


@pytest.mark.bus(partitions=1)
def test_every_metric_in_the_rules_and_the_docs_is_exposed(bridge, bus, tmp_path):
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        queue.add()
        queue.run_next()
        exposed = set(scrape(queue.url))
    url = f"http://127.0.0.1:{(port := free_port())}"
    bridge.start(
        BRIDGE_METRICS_HOST="127.0.0.1", BRIDGE_METRICS_PORT=port, SERVICEBUS_RESPONSE_QUEUE="responses"
    )
    until(lambda: "bridge_count_failed" in scrape(url))
    bus.send(message(1))
    until(lambda: "bridge_outcomes_total" in scrape(url))
    exposed |= scrape(url).keys()

    assert set(re.findall(METRIC, RULES)) < exposed
    families = {
        re.sub(r"_(bucket|count|sum)$", "", name)
        for name in exposed
        if re.fullmatch(rf"{METRIC}(?<!_created)", name)
    }
    assert set(re.findall(METRIC, (ROOT / "docs/guides/monitor.md").read_text())) == families


def test_every_alert_has_its_row_in_the_runbook():
    section = (
        (ROOT / "docs/guides/monitor.md").read_text().split("## When an alert fires\n")[1].split("\n#")[0]
    )
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", section)) == ALERTS != set()


def test_every_alert_has_a_case_that_fires_and_one_that_stays_quiet(read_yaml):
    [suite] = read_yaml((ROOT / "infra/prometheus/alerts.test.yaml").read_text())
    checks = [check for case in suite["tests"] for check in case["alert_rule_test"]]
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert covered == {(alert, fires) for alert in ALERTS for fires in (True, False)}

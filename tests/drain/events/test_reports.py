"""Events in `status` and `trace`."""

import json
import re

from typer.testing import CliRunner

from bridge.cli import status, trace
from tests.drain.events.conftest import submit_without_settling
from tests.support.bridge import message


def test_status_and_trace_show_events_and_the_lag(bridge, bus, jobs, listener, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url

    def run(module, *arguments):
        result = CliRunner().invoke(module.commands, arguments, env=bridge.settings)
        assert result.exit_code == 0, result.output
        return result.stdout

    bus.send(message(1))
    bridge.drain()
    bus.send(message(2))
    submit_without_settling(bridge, bus)

    assert re.search(r"outbox lag.* 1 unpublished\n *open jobs.* 2", run(status, "status"))
    assert json.loads(run(status, "status", "--json"))["events"]["recently_published"] == {"accepted": 1}
    assert re.search(r"event +accepted .*not published yet", run(trace, "job-2"))
    [told] = json.loads(run(trace, "1", "--json"))["events"]
    assert told["event_id"] == listener.events(1)[0]["event_id"]
    assert told["published_at"] >= told["queued_at"]

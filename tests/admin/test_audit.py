"""What commands do is on record, beside what was done to the queue."""

from bridge.system_user import system_user
from tests.admin.helpers import bury, numbered
from tests.support.processes import free_port
from tests.support.queue import RunningQueue


def test_commands_are_listed_and_shown_in_their_messages_timelines(cli, bridge, bus, database_url, tmp_path):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    assert "No action" in cli("audit").stdout
    bury(bus, "Broken", *numbered([1, 2, 3]))
    cli("pause")
    cli("resume")
    cli("dlq", "replay", "--id", "m1")
    cli("dlq", "purge", "--dry-run")
    cli("dlq", "purge", "--reason", "Broken", "--yes")
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        cli("jobs", "cancel", queue.add(), QUEUE_URL=queue.url)
        trail = cli("audit", "--json", QUEUE_URL=queue.url).json["actions"]

    expected = [("cancel", 1), ("purge", 2), ("replay", 1), ("resume", None), ("pause", None)]
    assert [(each["action"], each["count"]) for each in trail] == expected
    assert {each["who"] for each in trail} == {system_user()}
    for wanted, shown, other in (("m1", "replay", "purge"), ("m2", "purge", "replay")):
        timeline = cli("trace", wanted).stdout
        assert shown in timeline and other not in timeline and system_user() in timeline

    beside_an_outage = cli("audit", fails=True, QUEUE_URL=f"http://127.0.0.1:{free_port()}")
    assert "purge" in beside_an_outage.stdout and "queue" in beside_an_outage.error

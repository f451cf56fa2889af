"""The events topic drops a copy of an event that arrives after the bridge has stopped waiting for it."""

import json
import re
from pathlib import Path

from bridge.drain.events.timings import DEFAULT_EVENT_TIMINGS

EMULATOR = Path(__file__).parents[2] / "infra/emulator.json"
LONGEST_WAIT = DEFAULT_EVENT_TIMINGS.send_timeout


def seconds_in(text):
    [minutes] = re.findall(r"PT(\d+)M", text)
    return 60 * int(minutes)


def test_on_azure_it_detects_duplicates_unless_a_parameter_keeps_an_older_topic_as_it_is(tool):
    main = json.loads(tool("bicep", "build", "infra/azure/main.bicep", "--no-restore", "--stdout"))
    bus = main["resources"]["bus"]["properties"]
    resources = bus["template"]["resources"]
    topic = resources["responses"]["properties"]
    parameter = "[parameters('responseDuplicateDetection')]"

    assert main["parameters"]["responseDuplicateDetection"]["defaultValue"] is True
    assert bus["parameters"]["responseDuplicateDetection"]["value"] == parameter
    assert topic["requiresDuplicateDetection"] == parameter
    assert seconds_in(topic["duplicateDetectionHistoryTimeWindow"]) > LONGEST_WAIT
    assert resources["namespace"]["sku"]["tier"] in ("Standard", "Premium")  # Basic has no detection


def test_on_the_emulator_it_detects_duplicates_for_as_long_as_the_emulator_allows():
    [namespace] = json.loads(EMULATOR.read_text())["UserConfig"]["Namespaces"]
    [topic] = [each["Properties"] for each in namespace["Topics"] if each["Name"] == "responses"]

    assert topic["RequiresDuplicateDetection"] is True
    assert LONGEST_WAIT <= seconds_in(topic["DuplicateDetectionHistoryTimeWindow"]) <= 300


def test_on_azure_the_bridge_may_send_to_each_destination(tool):
    main = json.loads(tool("bicep", "build", "infra/azure/main.bicep", "--no-restore", "--stdout"))
    send = main["resources"]["access"]["properties"]["template"]["resources"]["send"]["properties"][
        "parameters"
    ]

    assert send["role"]["value"] == "Sender"
    assert "destinationQueues" in str(send["queues"]) and "destinationTopics" in str(send["topics"])

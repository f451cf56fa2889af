"""Application properties of every AMQP type, as the bytes that .NET and Java write."""

import json
import uuid
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage

from tests.support.bus import encoded
from tests.support.target import Answer

pytestmark = pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)


def described(name, value):
    descriptor = f"com.microsoft:{name}".encode()
    return b"\x00\xa3" + bytes([len(descriptor)]) + descriptor + value


def long(number, code=b"\x81"):
    return code + number.to_bytes(8, signed=True)


READABLE = {
    "2030-01-31T09:00:00Z": described("datetime-offset", long(640316772000000000)),
    "2030-01-31T09:00:00.0000012Z": described("datetime-offset", long(640316772000000012)),
    "1969-12-31T23:59:59.75Z": long(-250, b"\x83"),
    "P1DT1H30M": described("timespan", long(918_000_000_000)),
    "-PT0.5S": described("timespan", long(-5_000_000)),
    "PT0S": described("timespan", b"\x55\x00"),
    "http://a/": described("uri", b"\xa1\x09http://a/"),
    "12.50": b"\x94\x30\x3c" + (1250).to_bytes(14),
    "79228162514264337593543950335": b"\x94\x30\x40" + (2**96 - 1).to_bytes(14),
    "-0.15": b"\x84\xb1\x80" + (15).to_bytes(6),
    "9999999": b"\x74\x6c\xb8\x96\x7f",
    "NaN": b"\x74\x7c\x00\x00\x00",
    "Ł": b"\x73" + ord("Ł").to_bytes(4),
    str(uuid.UUID(int=7)): b"\x98" + (7).to_bytes(16),
}
UNREADABLE = [b"\x73\xff\xff\xff\xff", b"\x45", long(2**62, b"\x83"), b"\x72\x7f\xc0\x00\x00"]


def send_with(bus, values, message_id="m"):
    """The properties are named p0, p1 and so on."""
    names = [f"p{n}" for n in range(len(values))]
    entries = b"".join(b"\xa1" + bytes([len(n)]) + n.encode() + v for n, v in zip(names, values, strict=True))
    section = b"\x00\x53\x74\xd1" + (4 + len(entries)).to_bytes(4) + (2 * len(values)).to_bytes(4) + entries
    head, mark, body = encoded(ServiceBusMessage('{"n": 1}', message_id=message_id)).partition(
        b"\x00\x53\x75"
    )
    bus.local.send("requests", [head + section + mark + body])


def test_each_type_is_plain_text_before_and_after_a_backup(cli, bridge, bus, target):
    args = {"all": [f"{{property.p{n}}}" for n in range(len(READABLE))], "n": "{payload.n}"}
    route = {"rules": [{"kind": "k", "args": args}], "SERVICEBUS_DRAIN_MAX_MESSAGES": 1}
    send_with(bus, [*READABLE.values(), *UNREADABLE])
    target.script = lambda call: Answer(422, {"detail": "not yet"})
    bridge.drain(**route)
    [shown] = cli("dlq", "show", "m", "--json").json["messages"]
    assert (shown["reason"], shown["application_properties"]["p0"]) == ("Rejected422", "2030-01-31T09:00:00Z")
    cli("dlq", "purge", "--yes", "--backup", "saved")
    assert json.loads(Path("saved").read_text())["body"] == '{"n": 1}'
    cli("send", "--from-backup", "saved")
    bridge.drain(**route)
    assert [call.body["args"] for call in target.calls] == [{"all": list(READABLE), "n": 1}] * 2


def test_an_unreadable_property_stops_only_a_message_whose_rule_needs_it(cli, bridge, bus, target):
    for n, value in enumerate([*UNREADABLE, b"\xa1\x01x"]):
        send_with(bus, [value], f"m{n}")
    rules = [{"when": {"property.p0": "x"}, "kind": "k"}, {"ignore": True}]
    bridge.drain(rules=rules, SERVICEBUS_DRAIN_MAX_MESSAGES=len(UNREADABLE) + 1)
    assert len(target.calls) == 1
    unread = cli("dlq", "list", "--matching", "'property.p0' cannot be read", "--json").json
    assert unread["selected"] == len(UNREADABLE)

"""Ledgers and targets remember what version 0.2.0 made of these messages."""

import json
from datetime import UTC, datetime

import pytest
from azure.servicebus.amqp import AmqpAnnotatedMessage

from tests.drain.bus.test_request import read

GRID = {"id": "g", "eventType": "T", "subject": "/7", "data": {"OrderId": 1}}
OFFSET = {
    "TYPE": "DESCRIBED",
    "VALUE": (
        {"TYPE": "SYMBOL", "VALUE": b"com.microsoft:datetime-offset"},
        {"TYPE": "LONG", "VALUE": 640316772000000000},
    ),
}


def sent(body, **properties):
    return AmqpAnnotatedMessage(
        data_body=json.dumps(body).encode(), properties={"message_id": "m"}, application_properties=properties
    )


def using(*fields, **route):
    return route | {"rules": [{"kind": "k", "args": {"it": [f"{{{each}?}}" for each in fields]}}]}


CASES = {
    "times": (
        sent({}, at=OFFSET, on=datetime(2030, 1, 1, tzinfo=UTC)),
        using("property.at", "property.on", BRIDGE_CORRELATION_FROM="property.on"),
    ),
    "property in another case": (sent({}, Tenant="north"), using("property.tenant")),
    "event's subject": (sent(GRID), using("subject", "payload.orderId", envelope="eventgrid")),
    "id in another case": (
        sent({"Id": "g", "eventType": "T", "Data": {"n": 1}}),
        using("body.Data", envelope="eventgrid"),
    ),
    "wrapper in another case": (
        sent({"Data": {"n": 1}}),
        using("payload", BRIDGE_BODY_PATH="data", BRIDGE_CORRELATION_FROM="payload.n,message_id"),
    ),
    "item of an array": (
        sent([{"n": 1}]),
        using("payload.0.n", BRIDGE_CORRELATION_FROM="payload.0.n,message_id"),
    ),
}
# The start of the ledger id, the idempotency key, the digest and the digest of the properties.
STORED = {
    "times": ("54b7029c6424", "2b6b55e84dda", "d29523cd708a", "dc0178e1c601"),
    "property in another case": ("dd9cb4f9d322", "e51c653cced4", "ef77311544ce", ""),
    "event's subject": ("bfff3c5ee37d", "5ba1fab5dc8e", "2035133ddc91", "e632b7095b0b"),
    "id in another case": ("dd9cb4f9d322", "ade792ff8aaa", "f8e6ff8232ce", "f8315e1f31f6"),
    "wrapper in another case": ("dd9cb4f9d322", "7dfe9e382076", "2c752ebd7e00", ""),
    "item of an array": ("dd9cb4f9d322", "eca9300fcc4b", "c82c9bf45ed5", ""),
}


@pytest.mark.parametrize("name", CASES)
def test_ids_keys_and_digests_stay_as_they_were_stored(name):
    request = read(CASES[name][0], **CASES[name][1])
    made = (request.id, request.key, request.digest, request.properties_digest.partition("+")[0])
    assert tuple(each[:12] for each in made) == STORED[name]


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("property in another case", sent({}, Tenant="south")),
        ("property in another case", sent({})),
        ("event's subject", sent(GRID | {"subject": "/8"})),
        ("id in another case", sent({"Id": "g", "eventType": "T", "Data": {"n": 2}})),
    ],
)
def test_what_is_found_inexactly_tells_messages_apart(name, other):
    message, route = CASES[name]
    assert read(message, **route).properties_digest != read(other, **route).properties_digest

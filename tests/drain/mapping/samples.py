"""One message in each envelope, laid out as its maker documents it. Each holds PAYLOAD."""

from typing import NamedTuple

PAYLOAD = {"n": 7, "city": "Łódź"}
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
_EVENT = {"specversion": "1.0", "source": "/shop", "id": "e-1", "type": "shop.made", "traceparent": TRACE}


class Sample(NamedTuple):
    envelope: str
    type: str
    correlation: str
    body: object
    properties: dict


def _binary(prefix):
    properties = {prefix + name: value for name, value in _EVENT.items()}
    return Sample("cloudevents", "shop.made", "e-1", PAYLOAD, properties)


_GRID = {"id": "g-1", "eventType": "Shop.Made", "subject": "/7", "dataVersion": "1", "data": PAYLOAD}
SAMPLES = {
    "structured": Sample("cloudevents", "shop.made", "e-1", _EVENT | {"data": PAYLOAD}, {}),
    "base64": Sample(
        "cloudevents", "shop.made", "e-1", _EVENT | {"data_base64": "eyJuIjo3LCJjaXR5IjoixYHDs2TFuiJ9"}, {}
    ),
    "binary": _binary("cloudEvents_"),
    "binary-colon": _binary("cloudEvents:"),
    "binary-spring": _binary("ce-"),
    "binary-kafka": _binary("ce_"),
    "array": Sample("cloudevents", "shop.made", "e-1", [_EVENT | {"data": PAYLOAD}], {}),
    "masstransit-raw": Sample(
        "masstransit",
        "Shop:IEvent",
        "visit",
        PAYLOAD,
        {
            "MessageId": "t-1",
            "CorrelationId": "visit",
            "MT-MessageType": "urn:message:Shop:Made;urn:message:Shop:IEvent",
            "MT-Activity-Id": TRACE,
        },
    ),
    "grid": Sample("eventgrid", "Shop.Made", "g-1", _GRID, {"Diagnostic-Id": TRACE}),
    "grid-array": Sample("eventgrid", "Shop.Made", "g-1", [_GRID], {"Diagnostic-Id": TRACE}),
    "masstransit": Sample(
        "masstransit",
        "Shop:IEvent",
        "visit",
        {
            "messageId": "t-1",
            "correlationId": "visit",
            "messageType": ["urn:message:Shop:Made", "urn:message:Shop:IEvent"],
            "message": PAYLOAD,
            "headers": {"MT-Activity-Id": TRACE},
        },
        {},
    ),
    "nservicebus": Sample(
        "nservicebus",
        "Shop.IEvent",
        "visit",
        PAYLOAD,
        {
            "NServiceBus.MessageId": "n-1",
            "NServiceBus.CorrelationId": "visit",
            "NServiceBus.EnclosedMessageTypes": "Shop.Made, Shop, Version=1.0.0.0;Shop.IEvent, Shop",
            "traceparent": TRACE,
        },
    ),
}


def route_for(sample):
    rule = {"when": {"type": sample.type}, "kind": "k", "args": "{payload}"}
    return {"envelope": sample.envelope, "rules": [rule]}

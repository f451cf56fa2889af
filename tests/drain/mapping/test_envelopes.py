import json
import uuid

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.drain.bus.message import read_request
from bridge.drain.settings import RequestSettings
from tests.drain.bus.test_request import read
from tests.drain.mapping.samples import PAYLOAD, SAMPLES, TRACE, route_for

each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def message_of(sample, body=None):
    return ServiceBusMessage(json.dumps(body or sample.body), application_properties=sample.properties)


def check(request, sample):
    assert json.loads(request.content) == {"kind": "k", "args": PAYLOAD}
    assert (request.correlation, request.trace_headers) == (sample.correlation, {"traceparent": TRACE})


@each_sample
def test_an_envelope_gives_the_type_payload_id_and_trace(sample):
    first, resent = (read(message_of(sample), **route_for(sample)) for _ in range(2))
    check(first, sample)
    assert first.message_id != resent.message_id
    assert (first.id, first.key) == (resent.id, resent.key)


@each_sample
def test_without_rules_the_payload_is_posted(sample):
    assert json.loads(read(message_of(sample), envelope=sample.envelope).content) == PAYLOAD


def test_each_envelope_as_the_javascript_sdk_sends_it(send_with_javascript, bus):
    samples = [*SAMPLES.values(), SAMPLES["structured"]._replace(body=json.dumps(SAMPLES["structured"].body))]
    send_with_javascript(*({"body": each.body, "applicationProperties": each.properties} for each in samples))
    for sample, message in zip(samples, bus.active(), strict=True):
        check(read_request(message, "", RequestSettings.load(**route_for(sample))), sample)


def test_a_cloud_events_id_is_unique_only_within_its_source():
    sample = SAMPLES["structured"]
    bodies = [sample.body | {"source": source, "id": id_} for source, id_ in ("ab", "cb", ("a", "c"))]
    assert len({read(message_of(sample, body), **route_for(sample)).id for body in bodies}) == 3


def test_data_that_is_not_json_is_passed_on_and_compared():
    sample, rules = SAMPLES["base64"], [{"kind": "k", "args": {"image": "{body.data_base64}"}}]
    one, other = (message_of(sample, sample.body | {"data_base64": data}) for data in ("/9j/", "/9k/"))
    assert "'data_base64' is not JSON" in read(one, **route_for(sample)).problem
    one, other = (read(each, envelope="cloudevents", rules=rules) for each in (one, other))
    assert (json.loads(one.content)["args"], one.key != other.key) == ({"image": "/9j/"}, True)


@pytest.mark.parametrize(
    ("envelope", "name"),
    [
        ("cloudevents", "type"),
        ("eventgrid", "eventType"),
        ("masstransit", "messageType"),
        ("nservicebus", "NServiceBus.EnclosedMessageTypes"),
    ],
)
def test_a_message_outside_its_envelope_is_not_ignored(envelope, name):
    rules = [{"when": {"type": "a"}, "kind": "k"}, {"ignore": True}]
    assert f"no {name!r}" in read("{}", envelope=envelope, rules=rules).problem


def test_a_generic_type_keeps_its_arguments():
    types = {"NServiceBus.EnclosedMessageTypes": "Box`1[[Item, Shop]], Shop, Version=1"}
    message = ServiceBusMessage("{}", application_properties=types)
    request = read(message, envelope="nservicebus", rules=[{"kind": "{type}"}])
    assert json.loads(request.content) == {"kind": "Box`1[[Item, Shop]]"}


def capitalised(value):
    if isinstance(value, list):
        return list(map(capitalised, value))
    return value if value == PAYLOAD else {name[0].upper() + name[1:]: item for name, item in value.items()}


@each_sample
def test_an_envelope_is_read_in_another_case(sample):
    properties = {name.swapcase(): value for name, value in sample.properties.items()}
    respelt = sample._replace(body=capitalised(sample.body), properties=properties)
    check(read(message_of(respelt), **route_for(sample)), sample)


@pytest.mark.parametrize("name", ["grid", "grid-array", "structured", "binary"])
def test_subject_is_the_events_if_the_message_has_none(name):
    sample = SAMPLES[name]
    if sample.envelope == "cloudevents":
        properties = sample.properties | {"cloudEvents_subject": "/7"}
        sample = sample._replace(body=sample.body | {"subject": "/7"}, properties=properties)
    route = {"envelope": sample.envelope, "rules": [{"when": {"subject": "/*"}, "kind": "{subject}"}]}
    message = message_of(sample)
    assert read(message, **route).content == b'{"kind":"/7"}'
    message.subject = "/own"
    assert read(message, **route).content == b'{"kind":"/own"}'


def test_a_raw_payload_may_have_fields_that_are_named_like_the_envelopes():
    sample, body = SAMPLES["masstransit-raw"], {"messageType": "sms", "message": "hello"}
    assert json.loads(read(message_of(sample, body), **route_for(sample)).content)["args"] == body


@pytest.mark.parametrize(("name", "header"), [("masstransit", "MT-MessageType"), ("structured", "ce-type")])
def test_a_copied_header_does_not_hide_the_envelope(name, header):
    sample = SAMPLES[name]._replace(properties={header: "other"})
    check(read(message_of(sample), **route_for(sample)), sample)


def test_a_copied_header_does_not_hide_an_envelope_in_pascal_case():
    body = '{"MessageType": ["urn:message:Placed"], "Message": {"n": 1}}'
    message = ServiceBusMessage(body, application_properties={"MT-MessageType": "urn:message:Placed"})
    assert read(message, envelope="masstransit").content == b'{"n":1}'


def test_mass_transits_correlation_id_keeps_its_dashes():
    sample, own = SAMPLES["masstransit"], uuid.UUID(int=2**100)
    message = message_of(sample, sample.body | {"correlationId": str(own)})
    for on_bus, used in {own.hex: str(own), "another": "another"}.items():
        message.correlation_id = on_bus
        assert read(message, **route_for(sample)).correlation == used

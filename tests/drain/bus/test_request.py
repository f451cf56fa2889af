"""From the bytes of a message to the request that is POSTed."""

import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from azure.servicebus import ServiceBusMessage, ServiceBusReceivedMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.drain.bus.message import read_request
from bridge.drain.bus.sdk_internals.decoding import tolerate_undecodable_messages
from bridge.drain.settings import RequestSettings
from tests.support.bus import encoded

TEXT = '{"price": 1.10, "count": 12345678901234567890, "city": "Łódź 🚲"}'
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
DEFAULTS = RequestSettings.model_construct()

tolerate_undecodable_messages()  # as opening the bus does


def read(message, scope="space/requests", **options):
    if isinstance(message, str | bytes):
        message = ServiceBusMessage(message, correlation_id="c")
    received = ServiceBusReceivedMessage.from_bytes(encoded(message))
    return read_request(received, scope, RequestSettings.load(**options) if options else DEFAULTS)


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


@pytest.mark.parametrize(
    "message",
    [
        TEXT,
        *(TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        json.dumps(TEXT),
        json.dumps("\ufeff" + TEXT).encode("utf-8-sig"),
        AmqpAnnotatedMessage(value_body=TEXT),
        AmqpAnnotatedMessage(value_body=json.dumps(TEXT)),
        AmqpAnnotatedMessage(data_body=[TEXT.encode()[:-3], TEXT.encode()[-3:]]),
    ],
    ids=lambda _: "",
)
def test_every_body_form_gives_the_same_text(message):
    assert read(message).content == TEXT.encode()


def test_an_amqp_map_becomes_json():
    identity = uuid.UUID(int=7)
    request = read(AmqpAnnotatedMessage(value_body={"é": [1, 2.5, None, True], "in": {"id": identity}}))
    assert json.loads(request.content) == {"é": [1, 2.5, None, True], "in": {"id": str(identity)}}


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"", "empty"),
        (" \r\n", "empty"),
        ("secret words", "not JSON: Expecting value at line 1, column 1"),
        ('{"a": "secret', "not JSON: Unterminated string starting at line 1"),
        ('{"a": 1} {"a": 2}', "Extra data"),
        ('["secret"]', "an array"),
        ('"secret"', "a string"),
        ("7", "a number"),
        ("null", "null"),
        ('{"a": -Infinity}', "Infinity"),
        ('{"a": "é"}'.encode("latin-1"), "UTF-8"),
        ('{"a": %s}' % ("9" * 5000), "number too long"),
        ('{"a": 1e99999999999999999999}', "number too long"),
        (nested(101), "100 levels"),
        (nested(100_000), "100 levels"),
        (b'{"a": "%s"}' % (b"x" * 16 * 1024 * 1024), "16 MiB"),
        (b"@\x06string\x083http://schemas.microsoft.com/2003/10/Serialization/\x99\x02{}", ".NET"),
        (AmqpAnnotatedMessage(sequence_body=[[1]]), "sequence"),
        (AmqpAnnotatedMessage(value_body={"a": b"\xff"}), "UTF-8"),
        (AmqpAnnotatedMessage(value_body={"a": float("nan")}), "NaN"),
    ],
    ids=lambda _: "",
)
def test_a_malformed_body_is_named_but_not_quoted(message, words):
    problem = read(message).problem
    assert words in problem
    assert "secret" not in problem


def test_a_timestamp_or_a_described_number_in_an_amqp_map_is_a_number():
    body = {"at": datetime(1970, 1, 2, tzinfo=UTC), "described": ("name", 7)}
    assert read(AmqpAnnotatedMessage(value_body=body)).content == b'{"at":86400000,"described":7}'


def test_a_decimal_in_an_amqp_map_keeps_its_digits():
    assert read(AmqpAnnotatedMessage(value_body={"a": Decimal("-12.50")})).content == b'{"a":-12.50}'


def test_properties_that_are_no_map_are_ignored():
    message = ServiceBusReceivedMessage.from_bytes(b"\x00\x53\x74\xa0\x01x\x00\x53\x75\xa0\x02{}")
    assert read_request(message, "", DEFAULTS).content == b"{}"


def test_the_limits_themselves_pass():
    assert read(nested(100)).problem is None
    assert read(json.dumps({"brackets": "[{" * 500})).problem is None


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ('{"a":1,"b":[1,2]}', ' {\n"b": [1, 2], "a": 1}', True),
        ('{"a":"é"}', '{"a":"\\u00e9"}', True),
        ('{"a":1.10}', '{"a":1.1}', True),
        ('{"a":100}', '{"a":1.0e2}', True),
        ('{"a":0.5}', '{"a":0.500000000000000000000}', True),
        ('{"a":[1,2]}', '{"a":[2,1]}', False),
        ('{"a":1}', '{"a":"1"}', False),
        ('{"a":1}', '{"a":true}', False),
        ('{"a":12345678901234567890}', '{"a":12345678901234567891}', False),
        ('{"a":0.10000000000000000001}', '{"a":0.1}', False),
        ('{"a":1e400}', '{"a":2e400}', False),
        ('{"a":"\\ud800"}', '{"a":"\\ud801"}', False),
    ],
)
def test_the_same_body_means_equal_as_json(one, other, same):
    assert read(one).problem is None
    assert (read(one).fingerprint == read(other).fingerprint) is same
    assert (read(one).key == read(other).key) is same


def test_ignored_fields_may_differ_but_are_still_sent():
    ignore = {"BRIDGE_FINGERPRINT_IGNORE": "sent_at, args.try"}
    first = read('{"sent_at": 1, "args": {"try": 1, "id": 7}}', **ignore)
    assert first.key == read('{"args": {"try": 2, "id": 7}}', **ignore).key
    assert first.key != read('{"args": {"try": 1, "id": 8}}', **ignore).key
    assert json.loads(first.content)["sent_at"] == 1


def test_the_key_depends_on_the_scope_and_the_exact_correlation():
    ids = ["a", "A", "a ", "a\0", "a\\x00", "x" * 600, "x" * 601]
    requests = [read(ServiceBusMessage("{}", correlation_id=each)) for each in ids]
    assert len({request.key for request in requests}) == len({request.id for request in requests}) == len(ids)
    assert read("{}", scope="one").key != read("{}", scope="other").key
    assert all("\0" not in each.correlation and len(each.correlation) <= 512 for each in requests)


@pytest.mark.parametrize(
    ("sources", "correlation"),
    [
        ("correlation_id,message_id", "m"),
        ("body.order.id,message_id", "7"),
        ("body.missing, body.order, property.Ref", "r"),
        ("property.missing", "0-0"),
    ],
)
def test_the_first_source_present_is_the_correlation(sources, correlation):
    message = ServiceBusMessage('{"order": {"id": 7}}', message_id="m", application_properties={"Ref": "r"})
    assert read(message, BRIDGE_CORRELATION_FROM=sources).correlation == correlation


@pytest.mark.parametrize("identity", [uuid.UUID(int=1), 7, b"\xff\xfe"])
def test_ids_of_other_amqp_types_are_text(identity):
    request = read(AmqpAnnotatedMessage(value_body="{}", properties={"message_id": identity}))
    assert request.correlation == ("\\udcff\\udcfe" if isinstance(identity, bytes) else str(identity))


@pytest.mark.parametrize("body", ["{}", " { } \n", '{"a": 1.10}', '{"a": {}}', '{"key": null}'])
def test_the_key_goes_in_the_idempotency_field(body):
    request = read(body, BRIDGE_IDEMPOTENCY_FIELD="key")
    assert json.loads(request.content, parse_float=str) == json.loads(body, parse_float=str) | {
        "key": request.key
    }


def test_a_producers_own_key_stands():
    assert read('{"key": "mine"}', BRIDGE_IDEMPOTENCY_FIELD="key").content == b'{"key": "mine"}'


@pytest.mark.parametrize(
    ("properties", "headers"),
    [
        ({"traceparent": TRACE, "tracestate": "a=1"}, {"traceparent": TRACE, "tracestate": "a=1"}),
        *(({name: TRACE}, {"traceparent": TRACE}) for name in ("Diagnostic-Id", "parent-id", "TraceParent")),
        ({"traceparent": TRACE, "tracestate": "a\r\nX: 1"}, {"traceparent": TRACE}),
        ({"traceparent": f"{TRACE}\r\nX: 1"}, {}),
    ],
)
def test_only_a_well_formed_trace_becomes_a_header(properties, headers):
    assert read(ServiceBusMessage("{}", application_properties=properties)).trace_headers == headers


@pytest.mark.parametrize(
    ("path", "wrapper"),
    [
        ("message", f'{{"messageId": "1", "message": {TEXT}}}'),
        ("data", json.dumps({"specversion": "1.0", "data": TEXT})),
        ("data.job", f'{{"data": {{"job": {TEXT}}}}}'),
    ],
)
def test_the_body_path_picks_the_job_out_of_its_wrapper(path, wrapper):
    request = read(wrapper, BRIDGE_BODY_PATH=path)
    assert json.loads(request.content, parse_float=str) == json.loads(TEXT, parse_float=str)
    assert request.key == read(TEXT).key


def test_a_missing_body_path_is_named():
    assert "no field 'data', which BRIDGE_BODY_PATH" in read("{}", BRIDGE_BODY_PATH="data").problem
    assert "'data' is null" in read('{"data": null}', BRIDGE_BODY_PATH="data").problem


def test_a_correlation_comes_from_the_wrapper_or_else_the_job():
    wrapper = '{"id": "outer", "data": {"id": "inner", "ref": "r"}}'
    for source, correlation in {"body.id": "outer", "body.data.id": "inner", "body.ref": "r"}.items():
        assert (
            read(wrapper, BRIDGE_BODY_PATH="data", BRIDGE_CORRELATION_FROM=source).correlation == correlation
        )


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(st.dictionaries(st.text(), values, max_size=4), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_object_passes_unchanged_and_keeps_its_fingerprint(job, encoding):
    request = read(json.dumps(job, ensure_ascii=False, indent=1).encode(encoding))
    assert json.loads(request.content.decode()) == job
    assert request.fingerprint == read(json.dumps(job, sort_keys=True)).fingerprint

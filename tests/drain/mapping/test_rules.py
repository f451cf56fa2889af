import gzip
import json
import re
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from bridge import exact_json
from bridge.admin.routes_check import try_message
from bridge.drain.bus.message import unpacked_size_of
from bridge.drain.domain.message import Message
from bridge.drain.domain.rules import matches
from bridge.drain.settings import RequestSettings, load_routes, stand_in_namespace
from tests.drain.bus.test_request import TEXT, read, values

seeded = settings(derandomize=True, database=None, max_examples=100, deadline=None)
PASS_ON = RequestSettings(rules=[{"kind": "k", "args": {"it": "{payload.it}"}}]).mapper
AS_SENT = RequestSettings.model_construct().mapper
BODY = '{"total": 10.50, "big": 12345678901234567890123, "ok": true, "none": null, "in": {"a": "{subject}"}}'


def order(body=BODY, **properties):
    return ServiceBusMessage(body, subject="Order", message_id="m", application_properties=properties)


def making(template):
    return [{"kind": "k", "args": {"it": template}}]


def test_the_manuals_example(bridge):
    manual = (Path(__file__).parents[3] / "docs/guides/write-rules.md").read_text()
    routes, console = re.findall(r"```\w+\n(.*?)\n```", manual, re.DOTALL)
    shown = console.splitlines()[-1]
    route = bridge.load(rules=tomllib.loads(routes)["routes"]["orders"]["rules"])
    body = b'{"orderId": 123, "total": 10.50}'
    made, ignored, lost = (
        try_message(route, body, each, {"tenantId": "north"}) for each in ("OrderPlaced", "CartSet", "Lost")
    )
    assert (made.rule, made.request, ignored.rule, ignored.ignored) == (1, shown, 2, True)
    assert (lost.reason, lost.description) == ("NoMatchingRule", "no rule matches the type 'Lost'")


@pytest.mark.parametrize(
    ("template", "written"),
    [
        ("{payload.total}", "10.50"),
        ("{payload.big}", "12345678901234567890123"),
        ("{payload.none}", "null"),
        ("{payload.gone?}", "null"),
        ("{property.count}", "3"),
        ("{body.in.a}", '"{subject}"'),
        ("{payload.total} {payload.ok}{payload.gone?}{payload.none?}", '"10.50 true"'),
        ("{{{type}}} {message_id} {enqueued_at}", '"{Order} m 1970-01-01T00:00:00.000Z"'),
        (["{subject}", 1.5, {"{type}": False}], '["Order",1.5,{"{type}":false}]'),
    ],
)
def test_templates(template, written):
    content = read(order(count=3), rules=making(template)).content.decode()
    assert content == f'{{"kind":"k","args":{{"it":{written}}}}}'


@pytest.mark.parametrize(
    ("when", "matched"),
    [
        ({"payload": {"total": "10.50", "ok": True}, "property.count": 3}, True),
        ({"payload.in.a": "{subject}", "type": ["x", "O*r"]}, True),
        ({"type": "Order", "payload.ok": False}, False),
        *(({field: "*"}, False) for field in ("payload.gone", "payload.none", "session_id")),
        *(({"type": pattern}, False) for pattern in ("order", "Orde?", "[O]rder")),
    ],
)
def test_when(when, matched):
    assert read(order(count=3), rules=[{"when": when, "kind": "k"}]).unmatched is not matched


@pytest.mark.parametrize(
    ("body", "rule", "words"),
    [
        ('{"a": "secret"}', {"args": {"b": "{payload.b}"}}, "no field 'payload.b'"),
        ('{"a": null}', {"args": {"b": "a {payload.a}"}}, "'payload.a' is null"),
        ('["secret"]', {"args": "{payload}"}, "'payload', which gives args, is an array"),
        ("<secret/>", {"args": {"b": "{payload.b?}"}}, "'payload.b' cannot be read: the body is not JSON"),
        ("<secret/>", {"when": {"payload.b": "1"}}, "not JSON"),
        (b"secret\xff", {"args": {"b": "{text}"}}, "'text' cannot be read"),
        (b"@\x05Order\x08\x06secret\x01", {"args": {"b": "{text}"}}, ".NET"),
        (b"@\x0cbase64Binary\x08\x06secret", {"args": "{payload}"}, ".NET"),
    ],
)
def test_a_problem_names_its_field_and_quotes_nothing(body, rule, words):
    request = read(order(body), rules=[{"kind": "k"} | rule])
    assert words in request.problem and "secret" not in request.problem and not request.unmatched


def test_a_body_that_is_not_json_reaches_a_later_rule():
    rules = [{"when": {"payload.a": "*"}, "ignore": True}, *making("{text} {base64}")]
    one, other = read(order("<ë/>"), rules=rules), read(order("<e/>"), rules=rules)
    assert (json.loads(one.content)["args"], one.key != other.key) == ({"it": "<ë/> PMOrLz4="}, True)


def test_header_fields_are_filled_and_cannot_add_a_header():
    headers = {"BRIDGE_TARGET_HEADERS": '{"X-A": "{property.a}", "X-B": "{payload.total}{property.b?}"}'}
    assert read(order(a="x"), **headers).header_fields == {"property.a": "x", "payload.total": "10.50"}
    assert read(order(a="x"), **headers).key == read(order()).key
    for message in (order(), order(a="x\r\nX-Admin: 1")):
        assert "'property.a'" in read(message, **headers).problem


def test_only_the_properties_in_use_tell_messages_apart():
    def subject(**properties):
        return read(order(**properties), rules=making("{property.a?}")).properties_digest

    assert subject(a="1", b="1") == subject(a="1", b="2") != subject(a="2") != subject()


@pytest.mark.parametrize("field", ["correlation_id", "content_type"])
def test_a_system_property_in_use_tells_messages_apart(field):
    def digests(template):
        mapper = RequestSettings(rules=making(template)).mapper
        return {mapper.request(Message(b"{}", **{field: each}), "").properties_digest for each in "ab"}

    assert (len(digests(f"{{{field}}}")), len(digests("{payload}"))) == (2, 1)


@pytest.mark.parametrize("rules", [(), making("{payload}")])
def test_settings_take_fields_of_the_payload(rules):
    names = {"BRIDGE_CORRELATION_FROM": "payload.id", "BRIDGE_FINGERPRINT_IGNORE": "payload.at"}
    first, again, other = (
        read(order(json.dumps({"id": id_, "at": at})), rules=rules, **names) for id_, at in ("a1", "a2", "b1")
    )
    assert first.key == again.key and first.id != other.id


def test_a_field_that_is_called_payload_is_named_as_it_is_without_rules():
    def key(inner, outer):
        body = json.dumps({"payload": {"at": inner}, "at": outer})
        return read(order(body), BRIDGE_FINGERPRINT_IGNORE="payload.at").key

    assert key(1, 1) == key(2, 1) != key(1, 2)


def zipped(data):
    return AmqpAnnotatedMessage(data_body=data, properties={"content_encoding": "gzip"})


def test_gzip_is_unpacked_up_to_the_limit():
    data = gzip.compress(TEXT.encode())
    assert read(zipped(data)).content == read(zipped(TEXT.encode())).content == TEXT.encode()
    assert "damaged" in read(zipped(data[:-9])).problem
    assert "content_encoding" in read(data).problem
    bomb = gzip.compress(bytes(2**20)) * 4096
    assert "16 MiB" in read(zipped(bomb)).problem


def test_a_gzip_body_counts_for_what_it_may_unpack_to(bus):
    bus.send(zipped(gzip.compress(bytes(2**20))))
    assert unpacked_size_of(bus.active()[0]) >= 2**20


@pytest.mark.parametrize(
    ("rule", "place"),
    [
        ({"knd": "k"}, ("knd",)),
        ({"args": {}}, ("kind",)),
        ({"kind": "k", "ignore": True}, ("kind",)),
        ({"kind": "k", "when": {"tpye": "a"}}, ("when", "tpye")),
        ({"kind": "k", "when": {"type": []}}, ("when", "type")),
        ({"kind": "k", "args": {"a": ["{paylod}"]}}, ("args", "a", 0)),
        ({"kind": "k", "args": "the {payload}"}, ("args",)),
        ({"kind": "k", "priority": "high"}, ("priority",)),
        ({"kind": "k", "priority": True}, ("priority",)),
        ({"kind": "k", "concurrency": {"key": "k", "limit": True}}, ("concurrency", "limit")),
        ({"kind": "k", "args": {"a": "{payload.items[*]?}"}}, ("args", "a")),
        ({"kind": "k", "when": {"payload.items[-1]": 1}}, ("when", "payload.items[-1]")),
        ({"kind": "k", "concurrency": {"key": "{subject}", "limit": 1, "limt": 1}}, ("concurrency", "limt")),
    ],
)
def test_a_mistake_has_its_place(rule, place):
    good = {"kind": "{type}", "priority": "{payload.p}", "run_at": "{payload.at}Z", "args": "{payload}"}
    with pytest.raises(ValidationError) as raised:
        RequestSettings(rules=[good, rule])
    assert [error["loc"] for error in raised.value.errors()] == [("rules", 1, *place)]


def test_the_environment_gives_no_rules_and_no_envelope(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RULES", "of the house")
    Path(".env").write_text("ENVELOPE=brown\n")
    [route] = load_routes(**stand_in_namespace(None)).values()
    assert route.mapper.passes_through


def test_a_wildcard_does_not_backtrack():
    assert not matches("*a" * 200 + "*b*", "a" * 100_000)


@seeded
@given(st.text("ab*\n", max_size=6), st.text("ab*\n", max_size=8))
def test_wildcards_agree_with_a_regular_expression(pattern, text):
    assert matches(pattern, text) == bool(re.fullmatch(pattern.replace("*", ".*"), text, re.DOTALL))


@seeded
@given(values)
def test_any_value_is_passed_on_unchanged_under_the_key_that_it_has_without_rules(value):
    body = json.dumps({"it": value}).encode()
    request, plain = (each.request(Message(body, message_id="m"), "") for each in (PASS_ON, AS_SENT))
    assert json.loads(request.content, parse_float=str)["args"] == json.loads(body, parse_float=str)
    assert request.key == plain.key


@seeded
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,3})?", fullmatch=True))
def test_any_number_keeps_its_digits(number):
    body = f'{{"it":{number}}}'.encode()
    request, plain = (each.request(Message(body), "") for each in (PASS_ON, AS_SENT))
    assert (request.content, request.key) == (b'{"kind":"k","args":%s}' % body, plain.key)


@seeded
@given(st.binary(max_size=20) | values.map(lambda value: exact_json.dumps(json.dumps(value))[1:-1]))
def test_any_body_gives_a_request_or_a_problem(body):
    request = PASS_ON.request(Message(body), "")
    assert bool(request.content) != bool(request.problem)


@pytest.mark.parametrize(
    ("amount", "matched"), [(Decimal("10.00"), True), (Decimal("10.01"), False), ("10.00", False)]
)
def test_a_decimal_property_matches_an_equal_number(amount, matched):
    message = order()
    message.application_properties = {"Amount": amount}
    assert read(message, rules=[{"when": {"property.amount": 10}, "kind": "k"}]).unmatched is not matched

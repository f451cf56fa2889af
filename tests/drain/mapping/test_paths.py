"""Where a rule looks, and what happens when it finds nothing there or cannot look."""

import json

import pytest
from azure.servicebus import ServiceBusMessage

from tests.drain.bus.test_request import read
from tests.drain.mapping.test_rules import making, order

IGNORE = {"ignore": True}
PAID = {"when": {"type": "Order", "payload.order.status": "paid"}, "kind": "k"}


@pytest.mark.parametrize("ignore", [IGNORE, IGNORE | {"when": {"type": "Order"}}])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('[{"order": {"status": "paid"}}]', "'payload' is an array; name one of its items"),
        ('{"order": [{"status": "paid"}]}', "'payload.order[0].status'"),
        ('{"order": "secret"}', "'payload.order' is a string"),
        ('{"order": {"status": ["paid", "secret"]}}', "it is an array; name one of its parts"),
        ('{"order": {"status": {"value": "secret"}}}', "it is an object"),
        ('"secret"', "a string"),
        ("7", "a number"),
        ("null", "null"),
        ("", "empty"),
        ("<secret/>", "not JSON"),
    ],
)
def test_a_when_that_cannot_look_leads_to_no_ignore(body, words, ignore):
    request = read(order(body), rules=[PAID, ignore])
    assert not request.ignored and words in request.problem and "secret" not in request.problem
    assert read(order(body), rules=[ignore, PAID]).ignored


def test_a_rule_that_would_only_have_ignored_the_message_raises_no_doubt():
    assert read(order("[]"), rules=[IGNORE | {"when": {"payload.test": True}}, IGNORE]).ignored


def test_an_object_where_an_array_is_expected_is_not_ignored():
    rules = [{"when": {"payload[0].status": "paid"}, "kind": "k"}, IGNORE]
    assert (
        "'payload' is an object, not a JSON array" in read(order('{"status": "paid"}'), rules=rules).problem
    )


@pytest.mark.parametrize("when", [{"payload.tags": '*"vip"*'}, {"payload.tags": "[]"}, {"payload.404": 1}])
def test_a_when_that_suits_the_body_may_fail_to_match(when):
    assert read(order('{"tags": ["new"]}'), rules=[{"when": when, "kind": "k"}, IGNORE]).ignored


@pytest.mark.parametrize(("envelope", "type_name"), [("eventgrid", "eventType"), ("cloudevents", "type")])
def test_only_an_event_is_ignored_for_lack_of_a_subject(envelope, type_name):
    route = {"envelope": envelope, "rules": [{"when": {"subject": "/*"}, "kind": "k"}, IGNORE]}
    assert read(json.dumps({type_name: "Order"}), **route).ignored
    assert f"no {type_name!r}" in read('{"event": {"subject": "/7"}}', **route).problem


def test_an_event_without_its_payload_is_not_ignored():
    assert "empty" in read('{"eventType": "Order"}', envelope="eventgrid", rules=[PAID, IGNORE]).problem


@pytest.mark.parametrize("body", ['{"order": {"status": "new"}}', '{"order": {}}', '{"order": null}', "{}"])
def test_a_when_that_looked_in_vain_lets_the_message_be_ignored(body):
    assert read(order(body), rules=[PAID, IGNORE]).ignored


def test_a_rule_that_another_condition_rules_out_raises_no_doubt():
    rule = {"when": {"payload.0.a.b": 1, "payload.0.c": 2}, "kind": "k"}
    assert read(order('[{"a": [], "c": 3}]'), rules=[rule, IGNORE]).ignored


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ('[{"a": 1}, {"a": "x"}]', "payload.1.a"),
        ('[{"a": 1}, {"a": "x"}]', "body[1].a"),
        ('{"items": [[0, "x"]]}', "payload.items[0][1]"),
        ('{"Order": {"Items": [{"SKU": "x"}]}}', "payload.order.items[0].sku"),
        ('{"A.b": "x"}', "payload.a.b"),
        ('{"Sku": "y", "sku": "x", "SKU": "z"}', "payload.sku"),
        ("{}", "property.tenantid"),
    ],
)
def test_a_path_enters_arrays_and_finds_a_name_in_another_case(body, field):
    rule = {"when": {field: "x"}, "kind": f"{{{field}}}"}
    assert read(order(body, TenantId="x"), rules=[rule, IGNORE]).content == b'{"kind":"x"}'


def test_an_item_past_the_end_is_missing():
    assert "no field 'payload[1]'" in read(order("[1]"), rules=making("{payload[1]}")).problem


@pytest.mark.parametrize("field", ["payload.sku", "property.sku"])
def test_two_names_in_other_cases_are_refused(field):
    message = order('{"Sku": "x", "SKU": "x"}', Sku="x", SKU="x")
    for rules in (making(f"{{{field}?}}"), [{"when": {field: "x"}, "kind": "a"}, {"kind": "b"}]):
        assert "2 names differ from 'sku' only in case" in read(message, rules=rules).problem


@pytest.mark.parametrize(
    ("value", "pattern", "matched"),
    [
        ("10.50", 10.5, True),
        ("1e1", 10, True),
        ("10.500000000000000000001", 10.5, False),
        ('"1.10"', 1.1, False),
        ("true", 1, False),
        ("10.0", "10", False),
    ],
)
def test_a_number_matches_an_equal_number(value, pattern, matched):
    rules = [{"when": {"payload.n": pattern}, "kind": "k"}]
    assert read(order(f'{{"n": {value}}}'), rules=rules).postable is matched


@pytest.mark.parametrize(
    ("subject", "body", "words"),
    [
        ("Order", {"status": "Paid"}, "rule 3, but the value of 'payload.status' differs in case"),
        ("Order", {"status": "secret"}, "rule 3, but the value of 'payload.status' differs"),
        ("Order", {}, "rule 3, but 'payload.status' is missing or null"),
        ("refund", {}, "rule 1, but the value of 'type' differs in case"),
        ("Lost", {"status": "paid"}, "no rule matches the type 'Lost'"),
    ],
)
def test_a_near_miss_names_the_nearest_rule_and_the_field(subject, body, words):
    conditions = [
        {"type": "Refund"},
        {"type": "Order", "payload.a": 1, "payload.b": 2},
        {"type": "Order", "payload.status": "paid"},
    ]
    message = ServiceBusMessage(json.dumps(body), subject=subject)
    request = read(message, rules=[{"when": when, "kind": "k"} for when in conditions])
    assert request.unmatched and request.problem.endswith(words) and "secret" not in request.problem


def test_the_source_of_the_dedupe_id_is_spelt_exactly():
    def dedupe_id(source):
        message = order('{"OrderId": 1, "items": [2]}', Ref="3")
        return read(message, rules=making(1), BRIDGE_CORRELATION_FROM=f"{source},message_id").correlation

    sources = ("payload.orderId", "property.ref", "payload.OrderId", "payload.items[0]", "property.Ref")
    assert list(map(dedupe_id, sources)) == ["m", "m", "1", "2", "3"]

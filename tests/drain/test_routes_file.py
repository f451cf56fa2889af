import json
import re
from pathlib import Path

import pytest

from bridge.admin.routes_check import try_message
from bridge.drain.settings import UNNAMED, load_routes
from bridge.drain.settings.route_keys import VARIABLES, key_of
from bridge.settings import SettingsError
from bridge.up_file import UP_FILE

SAS = "Endpoint=sb://shop.example/;SharedAccessKeyName=a;SharedAccessKey=hush"
GUIDE = (Path(__file__).parents[2] / "docs/guides/add-routes.md").read_text()
OAUTH = {
    "BRIDGE_TARGET_OAUTH_TOKEN_URL": "https://login.example/token",
    "BRIDGE_TARGET_OAUTH_CLIENT_ID": "bridge",
    "BRIDGE_TARGET_OAUTH_CLIENT_SECRET": "hush",
}


def load(text, encoding="utf-8", **environment):
    Path("routes.toml").write_bytes(text.encode(encoding))
    return load_routes(Path("routes.toml"), **{"SERVICEBUS_CONNECTION_STRING": SAS} | environment)


def one(keys, **environment):
    entity = {} if "SERVICEBUS_SUBSCRIPTION" in environment else {"SERVICEBUS_REQUEST_QUEUE": "in"}
    return load(f"[routes.a]\n{keys}", **entity | environment)["a"]


def test_the_environment_alone_is_one_route(monkeypatch):
    monkeypatch.setenv("servicebus_connection_string", SAS)
    Path(".env").write_text("SERVICEBUS_REQUEST_QUEUE=orders\nBRIDGE_HOLD_STATUSES=\n")
    [(name, route)] = load_routes().items()
    assert (name, route.scope, route.hold_statuses) == (UNNAMED, "shop.example/orders", ())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_guides_example_loads_as_windows_saves_it(encoding):
    example = re.search(r"(?s)```toml\n(.*?)```", GUIDE)[1].replace("\n", "\r\n")
    routes = load(example, encoding, LEGACY_TOKEN="t")
    assert [route.entity for route in routes.values()] == ["orders/subscriptions/billing", "legacy"]


def test_the_reference_lists_every_key():
    page = (Path(__file__).parents[2] / "docs/reference/route-keys.md").read_text()
    missing = {key for key in map(key_of, VARIABLES) if f"`{key}`" not in page}
    assert missing == {
        "database_url",
        "database_entra",
        "operations_per_second",
        "metrics_port",
        "metrics_host",
        "celery_beat_servicebus_drain_seconds",
    }


def test_a_key_beats_the_environment_which_gives_the_rest():
    route = one(
        "max_messages = 7\nhold_statuses = [429]\ntarget_timeout_seconds = 2.5\nresponse_topic = ''",
        SERVICEBUS_DRAIN_MAX_MESSAGES="9",
        SERVICEBUS_DRAIN_CONCURRENCY="3",
        SERVICEBUS_RESPONSE_TOPIC="events",
    )
    assert (route.max_messages, route.concurrency, route.hold_statuses) == (7, 3, (429,))
    assert (route.timeout_seconds, route.response_entity) == (2.5, None)


@pytest.mark.parametrize(
    ("keys", "environment", "field", "expected"),
    [
        ('queue = "q"', {"SERVICEBUS_TOPIC": "t", "SERVICEBUS_SUBSCRIPTION": "s"}, "entity", "q"),
        ('topic = "t"\nsubscription = "s"', {"SERVICEBUS_REQUEST_QUEUE": "q"}, "queue_or_topic", "t"),
        ('topic = "t"', {"SERVICEBUS_SUBSCRIPTION": "s"}, "entity", "t/subscriptions/s"),
        ('namespace_fqdn = "other.example"', {}, "namespace", "other.example"),
        (f'connection_string = "{SAS};EntityPath=e"', {"SERVICEBUS_REQUEST_QUEUE": "q"}, "entity", "e"),
        ('response_queue = "q"', {"SERVICEBUS_RESPONSE_TOPIC": "t"}, "response_entity", "q"),
        ('target_token_file = "t"', {"BRIDGE_TARGET_TOKEN": "t"}, "token", None),
        ('target_token = "t"', OAUTH, "oauth_token_url", None),
        ('target_entra_scope = "api://a/.default"', {"BRIDGE_TARGET_TOKEN": "t"}, "token", None),
        ('envelope = "cloudevents"', {"BRIDGE_BODY_PATH": "job"}, "body_path", None),
    ],
)
def test_a_routes_choice_replaces_the_environments_alternative(keys, environment, field, expected):
    assert getattr(one(keys, **environment), field) == expected


@pytest.mark.parametrize("source", ["environment", "up"])
def test_another_target_inherits_no_credential(source, monkeypatch):
    shared = {
        "SERVICEBUS_CONNECTION_STRING": SAS,
        "SERVICEBUS_REQUEST_QUEUE": "a",
        "BRIDGE_TARGET_TOKEN": "hush",
        "BRIDGE_TARGET_HEADERS": '{"X-Key": "hush"}',
        "BRIDGE_TARGET_BULK_URL": "https://ours.example/bulk",
    }
    if source == "up":
        UP_FILE.parent.mkdir()
        UP_FILE.write_text(json.dumps(shared))
    else:
        for name, value in shared.items():
            monkeypatch.setenv(name, value)
    Path("r.toml").write_text('[routes.a]\n[routes.b]\nqueue = "b"\ntarget_url = "https://theirs.example/"')
    ours, theirs = load_routes(Path("r.toml")).values()
    assert ours.token and ours.bulk_url and ours.header_templates
    assert not (theirs.token or theirs.bulk_url or theirs.header_templates)


@pytest.mark.parametrize(
    "secret", [{"BRIDGE_TARGET_TOKEN": "t"}, {"BRIDGE_TARGET_HEADERS": '{"K": "v"}'}, OAUTH]
)
def test_a_bulk_url_on_another_origin_inherits_no_secret(secret):
    environment = {"BRIDGE_TARGET_URL": "https://ours.example/jobs"} | secret
    theirs = 'target_bulk_url = "https://theirs.example/bulk"'
    with pytest.raises(SettingsError, match="route a: target_bulk_url has another"):
        one(theirs, **environment)
    assert one('target_bulk_url = "https://OURS.example:443/bulk"', **environment).bulk_url
    assert one(f'{theirs}\ntarget_url = "https://ours.example/jobs"', **environment).bulk_url
    assert one("", BRIDGE_TARGET_BULK_URL="https://theirs.example/bulk", **environment).bulk_url


@pytest.mark.parametrize(("mask_args", "shown"), [(False, "hush"), (True, "${KEY}")])
def test_dollar_signs_in_args(mask_args, shown):
    rule = '[[routes.a.rules]]\nkind = "k"\nargs = { a = "$${payload.n} $$ ${{b}} ${KEY}" }'
    trial = try_message(one(rule, KEY="hush", mask_args=mask_args), b'{"n": 1}', None, {})
    assert json.loads(trial.request)["args"] == {"a": "$1 $$ ${b} " + shown}


def test_a_variable_is_read_once_and_is_not_a_template():
    route = one('target_token = "${A}"\ntarget_headers = { X-Key = "${A}" }', A="{type}${B}", B="no")
    assert route.token.get_secret_value() == route.header_templates["X-Key"].fill({}) == "{type}${B}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no named route"),
        ('[route.a]\nqueue = "q"', "'route' is outside any route"),
        ('[routes]\nqueue = "q"', "routes.queue is not a route"),
        ("[routes.a]\nqueue = q", "line 2"),
        ('[routes.a]\nqeue = "q"', "route a: unknown key 'qeue'; did you mean queue?"),
        ('[routes.a]\ndatabase_url = "hush"', "route a: database_url is the same for all routes"),
        ('[routes.a]\ntarget_token = "hush${NOPE}"', "route a: target_token: the variable NOPE is not set"),
        ('[routes.a]\ntarget_token = "${A:-hush}"', "route a: target_token: write a variable as"),
        ('[routes.a]\ntarget_url = "hush"', "route a: target_url: give one whole URL"),
        ('[routes.a]\ntarget_url = ""', "route a: target_url is empty"),
        ('[routes.a]\nenvelope = "sqs"', "route a: envelope 'sqs': .*cloudevents"),
        ('[routes.a]\nqueue = "q"\n[[routes.b.rules]]\nkind = "k"', "route b: .*no entity.*route's name"),
        ('[[routes.a.rules]]\nkind = "k"\nqueue = "q"', "route a: .*no entity.*above the route's first rule"),
        ('[[routes.a.rules]]\nkind = "k"\ntopic = "t"', "route a: rule 1: topic .*move it above"),
        ('[[routes.a.rules]]\nignore = true\nqueue = "q"', "route a: rule 1: queue .*move it above"),
        ('[[routes.a.rules]]\nkind = "${payload.id}"', "route a: rule 1: kind: write a field as"),
        ("[routes.a]\nmax_messages = true", "route a: max_messages cannot be true or false"),
        ('[routes.a]\ncorrelation_from = "id"', "route a: correlation_from: use [^;]*$"),
        ('[routes.a]\ntopic = "t"', "route a: topic needs subscription"),
        ('[routes.a.rules]\nkind = "k"', "route a: rules: begin each rule with two brackets"),
        ('[[routes.a.rules]]\nkind = "k"\n[[routes.a.rules]]\nkind = "{tpye}"', "route a: rule 2.*tpye"),
        ('[routes.a]\nqueue = "Q"\n[routes.b]\nqueue = "q"', "routes a and b both drain"),
        (
            '[routes.a]\nqueue="a"\nresponse_queue = "Q"\n[routes.b]\nqueue = "q"',
            "route a: .* which route b drains",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place(text, words):
    with pytest.raises(SettingsError, match=f"^routes.toml: .*{words}") as raised:
        load(text)
    assert "hush" not in str(raised.value)


def test_a_wrong_default_is_named_as_a_variable():
    with pytest.raises(SettingsError, match="SERVICEBUS_DRAIN_MAX_MESSAGES"):
        one('queue = "q"', SERVICEBUS_DRAIN_MAX_MESSAGES="many")

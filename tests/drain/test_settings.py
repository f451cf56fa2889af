import json
from pathlib import Path

import httpx
import pytest

from bridge.drain.settings import BridgeSettings
from bridge.outbound import proxy_for
from bridge.settings import SettingsError
from bridge.up_file import UP_FILE
from bridge_tasks.settings import CelerySettings

SAS = "Endpoint=sb://Shop.servicebus.windows.net/;SharedAccessKeyName=listen;SharedAccessKey=s3cret="


def load(**settings):
    return BridgeSettings.load(**{"SERVICEBUS_CONNECTION_STRING": SAS} | settings)


@pytest.mark.parametrize(
    ("settings", "entity"),
    [
        ({}, "requests"),
        ({"SERVICEBUS_REQUEST_QUEUE": "'Orders'"}, "orders"),
        ({"SERVICEBUS_CONNECTION_STRING": f"{SAS};EntityPath=orders"}, "orders"),
        ({"SERVICEBUS_CONNECTION_STRING": f'"{SAS.lower()}; entitypath=orders;"'}, "orders"),
        (
            {"SERVICEBUS_CONNECTION_STRING": f"{SAS};EntityPath=t", "SERVICEBUS_SUBSCRIPTION": "s"},
            "t/subscriptions/s",
        ),
        ({"SERVICEBUS_TOPIC": "t", "SERVICEBUS_SUBSCRIPTION": "s"}, "t/subscriptions/s"),
        ({"SERVICEBUS_REQUEST_QUEUE": "t/Subscriptions/s"}, "t/subscriptions/s"),
        ({"SERVICEBUS_REQUEST_QUEUE": "/Shop.Events~Order_v1-eu/"}, "shop.events~order_v1-eu"),
        ({"SERVICEBUS_CONNECTION_STRING": SAS.replace(";", ";;")}, "requests"),
        (
            {
                "SERVICEBUS_CONNECTION_STRING": "",
                "SERVICEBUS_NAMESPACE_FQDN": "https://shop.servicebus.windows.net:443/",
            },
            "requests",
        ),
    ],
)
def test_the_scope_is_the_same_however_it_is_named(settings, entity):
    assert load(**settings).scope == f"shop.servicebus.windows.net/{entity}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SERVICEBUS_CONNECTION_STRING", ""),
        ("SERVICEBUS_CONNECTION_STRING", "Endpoint=sb://shop;SharedAccessKey=s3cret"),
        ("SERVICEBUS_NAMESPACE_FQDN", "shop"),
        ("SERVICEBUS_NAMESPACE_FQDN", "shop.servicebus.windows.net"),
        ("SERVICEBUS_TOPIC", "t"),
        ("SERVICEBUS_SUBSCRIPTION", "s"),
        ("SERVICEBUS_DRAIN_MAX_MESSAGES", "lots"),
        ("SERVICEBUS_DRAIN_CONCURRENCY", "0"),
        ("CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS", "inf"),
        ("BRIDGE_TARGET_URL", "s3cret.example/v1/jobs"),
        ("BRIDGE_TARGET_TOKEN_HEADER", "X-Key: s3cret"),
        ("BRIDGE_DATABASE_URL", "mysql://user:s3cret@host/name"),
        ("BRIDGE_HOLD_STATUSES", "401,503"),
        ("BRIDGE_CORRELATION_FROM", "subject"),
        ("BRIDGE_CORRELATION_FROM", "body.s3cret;message_id"),
        *(
            ("SERVICEBUS_CONNECTION_STRING", SAS.replace("Shop.servicebus.windows.net", host))
            for host in ("<NAME>.servicebus.windows.net", "a b", "a,b", "a..b", "localhost:port", "a:99999")
        ),
        ("SERVICEBUS_CONNECTION_STRING", f"{SAS};EntityPath=a,b"),
        *(
            (name, value)
            for name in ("SERVICEBUS_REQUEST_QUEUE", "SERVICEBUS_RESPONSE_TOPIC", "SERVICEBUS_RESPONSE_QUEUE")
            for value in ("s3cret,b", "s3cret b", "$s3cret", "sb://s3cret/a", "/", "é", "a" * 261)
        ),
        ("SERVICEBUS_RESPONSE_QUEUE", "a/$DeadLetterQueue"),
        *(
            ("BRIDGE_TARGET_URL", url)
            for url in (
                "http://s3cret host/",
                "http://${s3cret}/v1/jobs",
                "http://s3cret..example/",
                "http://xn--s3cret-/",
                "http://s3cret:0/",
                "http://https://s3cret/",
                "http://a/v1/jobs,http://s3cret/v1/jobs",
                "http://a/v1/jobs # s3cret",
            )
        ),
        ("BRIDGE_TARGET_BULK_URL", "http://127.0.0.1:8080/v1/jobs"),
        ("BRIDGE_FINGERPRINT_IGNORE", '["s3cret", "b"]'),
        ("BRIDGE_JOB_SUCCESS_STATUSES", "done;s3cret"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not(name, value):
    with pytest.raises(SettingsError, match=name) as raised:
        load(**{name: value})
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SERVICEBUS_TOPIC", "a,b"),
        ("SERVICEBUS_TOPIC", "t/subscriptions/s"),
        ("SERVICEBUS_SUBSCRIPTION", "t/s"),
        ("BRIDGE_TARGET_TOKEN_HEADER", "Content-Length"),
    ],
)
def test_a_bad_setting_is_named_though_those_it_needs_are_set(name, value):
    needed = {"SERVICEBUS_TOPIC": "t", "SERVICEBUS_SUBSCRIPTION": "s", "BRIDGE_TARGET_TOKEN": "token"}
    with pytest.raises(SettingsError, match=f"^{name}"):
        load(**needed | {name: value})


@pytest.mark.parametrize(
    "url", ["HTTP://job_queue:8080/v1/jobs", "http://[::1]/", "https://me:p@łódź.example./a b?to=http://c"]
)
def test_an_unusual_url_that_can_work_is_kept(url):
    assert load(BRIDGE_TARGET_URL=url).target_url == url


def test_values_are_read_as_people_type_them():
    settings = load(
        BRIDGE_CORRELATION_FROM="CorrelationId, message-id, Body.orderId",
        BRIDGE_TARGET_TOKEN_FILE="~/token",
        BRIDGE_TARGET_TOKEN_HEADER="X-Api-Key:",
    )
    assert settings.correlation_from == ("correlation_id", "message_id", "body.orderId")
    assert (settings.token_file, settings.token_header) == (Path.home() / "token", "X-Api-Key")


def test_a_proxy_needs_no_scheme_and_one_that_cannot_work_is_named(monkeypatch):
    url = httpx.URL("https://jobs.example/")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("https_proxy", "proxy:3128")
    assert proxy_for(url) == "http://proxy:3128"
    monkeypatch.setenv("https_proxy", "socks5://proxy")
    with pytest.raises(SettingsError, match="HTTPS_PROXY"):
        proxy_for(url)


def test_a_broker_url_that_cannot_be_read_is_named():
    with pytest.raises(SettingsError, match="CELERY_BROKER_URL") as raised:
        CelerySettings.load(CELERY_BROKER_URL="redis://host:s3cret/0")
    assert "s3cret" not in str(raised.value)


def test_an_env_file_saved_on_windows_is_read():
    lines = [
        f"SERVICEBUS_CONNECTION_STRING={SAS} ",
        "BRIDGE_HOLD_STATUSES=",
        "SERVICEBUS_DRAIN_CATCH_UP = True",
    ]
    Path(".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    settings = BridgeSettings.load()
    assert (settings.entity, settings.hold_statuses, settings.catch_up) == ("requests", (), True)


def test_the_local_bus_of_up_is_used_only_if_no_namespace_is_set():
    UP_FILE.parent.mkdir()
    UP_FILE.write_text(
        json.dumps(
            {"SERVICEBUS_CONNECTION_STRING": SAS.replace("Shop.servicebus.windows.net", "127.0.0.1:1")}
        )
    )
    assert BridgeSettings.load().namespace == "127.0.0.1:1"
    assert BridgeSettings.load(SERVICEBUS_NAMESPACE_FQDN="a.example").namespace == "a.example"


@pytest.mark.parametrize(
    ("settings", "slots"),
    [
        ({}, 16),
        ({"BRIDGE_TARGET_CELERY_APP": "shop:app"}, 32),
        ({"BRIDGE_TARGET_CELERY_APP": "shop:app", "SERVICEBUS_DRAIN_CONCURRENCY": 4}, 4),
    ],
)
def test_a_celery_app_gets_more_slots_unless_they_are_set(settings, slots):
    bus = {"SERVICEBUS_NAMESPACE_FQDN": "a.servicebus.windows.net", "SERVICEBUS_REQUEST_QUEUE": "requests"}
    assert BridgeSettings.load(**bus, **settings).concurrency == slots

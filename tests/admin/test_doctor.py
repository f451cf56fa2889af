import asyncio
import io
from dataclasses import replace
from datetime import timedelta

import pytest
import requests
from azure.core.pipeline.transport import AsyncHttpTransport, AsyncioRequestsTransportResponse

from bridge.admin.doctor import failure_among, judge_entity
from bridge.drain.bus.client import Bus
from bridge.drain.bus.entity_properties import EntityProperties, PropertiesUnavailable, read_entity_properties
from bridge.drain.domain.troubles import code_of
from bridge.drain.domain.verdict import Reply
from tests.support.processes import free_port
from tests.support.queue import RunningQueue
from tests.support.waiting import PATIENCE


def results(ran):
    return {check["name"]: check["result"] for check in ran.json["checks"]}


def test_it_passes_on_our_queue_and_leaves_no_trace(cli, bridge, bus, tmp_path):
    bus.send({"n": 1})
    token = "a-submit-token-of-some-length"
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db", QUEUE_SUBMIT_TOKENS=token) as queue:
        bridge.settings["BRIDGE_TARGET_URL"] = f"{queue.url}/v1/jobs"
        assert results(cli("doctor", "--json", BRIDGE_TARGET_TOKEN=token)) == {
            **dict.fromkeys(("settings", "credentials", "entity", "database", "target"), "ok"),
            **dict.fromkeys(("expiry", "bridge"), "unknown"),
        }
        assert "BRIDGE_TARGET_TOKEN" in cli("doctor", fails=True, BRIDGE_TARGET_TOKEN="stale").error
    assert bus.counts().deliveries == 0
    assert not (tmp_path / "ledger.db").exists()


def test_each_failure_is_named_and_no_secret_is(cli, start_bus):
    port = free_port()
    ran = cli(
        "doctor",
        "--json",
        fails=True,
        SERVICEBUS_CONNECTION_STRING=start_bus(auto_create=False).connection_string.replace(
            "=local", "=hush"
        ),
        BRIDGE_DATABASE_URL=f"postgresql://me:hush@127.0.0.1:{port}/ledger",
        BRIDGE_TARGET_URL=f"http://me:hush@127.0.0.1:{port}/hush?code=hush",
    )
    assert [results(ran)[name] for name in ("credentials", "database", "target")] == ["failed"] * 3
    assert "has no entity requests" in ran.error
    assert "hush" not in ran.stdout + ran.stderr + ran.error
    assert "MAX_MESSAGES" in cli("doctor", fails=True, SERVICEBUS_DRAIN_MAX_MESSAGES="many").stdout


def test_it_finds_a_session_mismatch_and_never_posts(cli, start_bus, target):
    assert "unset SERVICEBUS_SESSIONS" in cli("doctor", fails=True, SERVICEBUS_SESSIONS=True).error
    key = start_bus(session_queues=["requests"]).connection_string
    assert "SERVICEBUS_SESSIONS=true" in cli("doctor", fails=True, SERVICEBUS_CONNECTION_STRING=key).error
    assert {call.method for call in target.calls} == {"OPTIONS", "GET"}


@pytest.mark.parametrize(
    ("route", "job", "code"),
    [
        (405, 404, None),
        (501, 501, None),
        (404, 404, "not_found"),
        (204, 401, "unauthorized"),
        (403, 403, "forbidden"),
        (308, 308, "redirect"),
        (503, 503, "target_error"),
    ],
)
def test_what_a_targets_answers_mean(route, job, code):
    failure = failure_among(Reply(route), Reply(job))
    assert (code_of(failure) if failure else None) == code


def test_an_entity_that_drops_expired_messages_is_flagged():
    sound = EntityProperties(0, 0, "Active", True, timedelta(days=14), 10)
    assert [check.result for check in judge_entity(sound)] == ["ok"]
    [flag] = judge_entity(replace(sound, dead_letters_on_expiry=False))
    assert flag.result == "warning"
    assert "dropped after 14 d" in flag.detail
    others = judge_entity(replace(sound, max_delivery_count=2, status="ReceiveDisabled"))
    assert [check.result for check in others] == ["ok", "warning", "failed"]


_CONNECT = "http://schemas.microsoft.com/netservices/2010/10/servicebus/connect"
_ENTRY = f"""<entry xmlns="http://www.w3.org/2005/Atom"><title>requests</title>
<content type="application/xml">
<KIND xmlns="{_CONNECT}"><DefaultMessageTimeToLive>P14D</DefaultMessageTimeToLive>
<DeadLetteringOnMessageExpiration>false</DeadLetteringOnMessageExpiration>
<MaxDeliveryCount>10</MaxDeliveryCount><Status>Active</Status>
<CountDetails xmlns:c="http://schemas.microsoft.com/netservices/2011/06/servicebus">
<c:ActiveMessageCount>70000</c:ActiveMessageCount><c:DeadLetterMessageCount>3</c:DeadLetterMessageCount>
</CountDetails></KIND></content></entry>"""


class Administration(AsyncHttpTransport):
    """Answers the SDK's administration client with no network."""

    def __init__(self, status):
        self.status = status

    async def send(self, request, **_):
        kind = "Subscription" if "/subscriptions/" in request.url.lower() else "Queue"
        body = _ENTRY.replace("KIND", f"{kind}Description") if self.status == 200 else "<Error/>"
        response = requests.Response()
        response.status_code, response.raw = self.status, io.BytesIO(body.encode())
        response.headers["Content-Type"] = "application/atom+xml"
        return AsyncioRequestsTransportResponse(request, response)

    async def open(self): ...

    async def close(self): ...

    async def __aexit__(self, *_): ...


def described(bridge, status, **settings):
    key = bridge.settings["SERVICEBUS_CONNECTION_STRING"].replace(";UseDevelopmentEmulator=true", "")

    async def call_target():
        async with Bus(bridge.load(SERVICEBUS_CONNECTION_STRING=key, **settings)) as bus:
            return await read_entity_properties(bus, transport=Administration(status))

    return asyncio.run(call_target())


def test_manage_gives_counts_and_rules_and_its_lack_is_named(bridge):
    expected = EntityProperties(70_000, 3, "Active", False, timedelta(days=14), 10)
    assert described(bridge, 200) == expected
    assert described(bridge, 200, SERVICEBUS_TOPIC="t", SERVICEBUS_SUBSCRIPTION="s") == expected
    with pytest.raises(PropertiesUnavailable, match="needs Manage"):
        described(bridge, 401)


def test_a_sign_in_page_is_named_by_doctor_and_status(cli, bridge, bus, target):
    target.always(200, b"<!doctype html><title>Sign in</title>")
    bus.send(*({"n": n} for n in range(10)))
    bridge.scale(PATIENCE, "shutdown_heartbeat")  # which tells the ledger of the outage
    bridge.tick()
    assert "HTTP 200 with an HTML page" in cli("status").stdout
    assert "A web page answers in the target's place" in cli("doctor", fails=True).error
    assert results(cli("doctor", "--json", BRIDGE_TARGET_ACCEPT_HTML=True))["target"] == "ok"

import asyncio
import base64
import contextlib
import itertools
import subprocess
import sys
import time
from urllib.parse import parse_qs

import pytest
from azure.core.credentials import AccessToken as AzureToken
from azure.core.exceptions import ClientAuthenticationError

from bridge.admin.doctor import run_checks
from bridge.drain.settings import TargetSettings
from bridge.drain.target import issuers
from bridge.drain.target.credentials import IssuedToken
from bridge.drain.target.issuers import AccessToken, TokenUnavailable
from bridge.settings import SettingsError
from tests.drain.target.test_target import opened, request
from tests.support.bridge import message
from tests.support.target import Answer, Target

OAUTH = {
    "BRIDGE_TARGET_OAUTH_TOKEN_URL": "https://issuer.test/token",
    "BRIDGE_TARGET_OAUTH_CLIENT_ID": "bridge",
    "BRIDGE_TARGET_OAUTH_CLIENT_SECRET": "hush:+",
    "BRIDGE_TARGET_OAUTH_SCOPE": "jobs write",
}
ENTRA = {"BRIDGE_TARGET_ENTRA_SCOPE": "api://jobs/.default"}


@pytest.fixture
def issuer():
    with contextlib.closing(Target()) as server:
        numbers = itertools.count(1)
        server.script = lambda call: Answer(200, {"access_token": f"t{next(numbers)}", "expires_in": "3600"})
        server.settings = OAUTH | {"BRIDGE_TARGET_OAUTH_TOKEN_URL": server.url}
        yield server


@pytest.mark.anyio
async def test_one_fetch_serves_many_posts_and_one_more_follows_a_401(target, issuer):
    async with opened(target, **issuer.settings) as client:
        for fetches in (1, 2, 3):
            valid = f"Bearer t{fetches}"
            target.script = lambda call, ok=valid: Answer(202 if call.headers["Authorization"] == ok else 401)
            replies = await asyncio.gather(*(client.post(request(n)) for n in range(10)))
            assert ({reply.status for reply in replies}, len(issuer.calls)) == ({202}, fetches)
    asked = issuer.calls[0]
    assert parse_qs(asked.content.decode()) == {"grant_type": ["client_credentials"], "scope": ["jobs write"]}
    assert base64.b64decode(asked.headers["Authorization"].removeprefix("Basic ")) == b"bridge:hush%3A%2B"


@pytest.mark.anyio
async def test_an_issuer_gets_further_fields_and_the_secret_in_the_form(target, issuer):
    params = '{"audience": "https://jobs/ü&", "resource": ["a", "b"], "version": 2, "body": true}'
    settings = {"BRIDGE_TARGET_OAUTH_PARAMS": params, "BRIDGE_TARGET_OAUTH_AUTH_METHOD": "client_secret_post"}
    async with opened(target, **issuer.settings, **settings) as client:
        await client.post(request())
    [asked], [posted] = issuer.calls, target.calls
    assert parse_qs(asked.content.decode()) == {
        "grant_type": ["client_credentials"],
        "scope": ["jobs write"],
        "client_id": ["bridge"],
        "client_secret": ["hush:+"],
        "audience": ["https://jobs/ü&"],
        "resource": ["a", "b"],
        "version": ["2"],
        "body": ["true"],
    }
    assert ("Authorization" in asked.headers, posted.headers["Authorization"]) == (False, "Bearer t1")


def test_a_route_has_keys_for_both_and_one_with_its_own_target_inherits_neither(bridge, tmp_path):
    (file := tmp_path / "routes.toml").write_text("""
        [routes.own]
        queue = "a"
        target_oauth_params = { audience = "${AUDIENCE}" }
        target_oauth_auth_method = "client_secret_basic"
        [routes.inheriting]
        queue = "b"
        [routes.elsewhere]
        queue = "c"
        target_url = "https://other.test/v1/jobs"
    """)
    routes = bridge.load_routes(
        **OAUTH,
        BRIDGE_ROUTES_FILE=str(file),
        AUDIENCE="own",
        BRIDGE_TARGET_OAUTH_PARAMS='{"audience": "all"}',
        BRIDGE_TARGET_OAUTH_AUTH_METHOD="client_secret_post",
    )
    assert [(route.oauth_params, route.oauth_auth_method) for route in routes.values()] == [
        ({"audience": ["own"]}, "client_secret_basic"),
        ({"audience": ["all"]}, "client_secret_post"),
        ({}, "client_secret_basic"),
    ]


def test_the_libraries_for_tokens_are_loaded_only_when_they_are_used():
    code = "import sys, bridge.drain.target.client; print({'authlib', 'azure.identity'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.anyio
async def test_a_target_that_refuses_every_token_does_not_flood_the_issuer(target, issuer):
    target.always(401)
    async with opened(target, **issuer.settings) as client:
        assert {(await client.post(request())).status for _ in range(5)} == {401}
    assert (len(issuer.calls), len(target.calls)) == (2, 6)


@pytest.mark.anyio
async def test_a_token_is_renewed_early_and_serves_while_the_issuer_is_down():
    now, tokens = 0, ["b", "a"]

    async def fetch():
        if not tokens:
            raise TokenUnavailable("down")
        return AccessToken(tokens.pop(), 3600)

    credential, used = IssuedToken(fetch, lambda: now), []
    for now in (0, 3000, 3400, 3401, 6800, 6900):  # noqa: B007
        used.append((await credential.headers())["Authorization"][-1])
        await asyncio.sleep(0)
    assert "".join(used) == "aaabbb"
    now = 7000
    with pytest.raises(TokenUnavailable, match="down"):
        await credential.headers()


def test_no_token_is_an_outage_that_is_explained_without_the_secret(bridge, bus, target, issuer):
    working = issuer.script
    issuer.always(401, {"error": "invalid_client", "error_description": "AADSTS7000215: hush:+ is wrong"})
    bus.send(message(1))
    outage = bridge.tick(**issuer.settings).outage
    assert outage.startswith("no OAuth token from 127.0.0.1 (HTTP 401, invalid_client, AADSTS7000215;")
    assert ("hush" not in outage, target.calls, bus.dead()) == (True, [], [])
    checked = asyncio.run(run_checks(bridge.load(**issuer.settings)))
    findings = {finding.name: finding.detail for finding in checked}
    assert findings["target"] == outage
    assert outage in findings["bridge"]
    issuer.script = working
    assert bridge.drain()["completed"] == 1


@pytest.mark.anyio
async def test_an_entra_token_is_sent_and_a_failure_quotes_only_its_code(target, monkeypatch):
    tokens = ["e1"]

    class FakeCredential:
        async def get_token(self, scope):
            assert scope == "api://jobs/.default"
            if not tokens:
                raise ClientAuthenticationError("AADSTS500011: hush")
            return AzureToken(tokens.pop(), int(time.time()) + 3600)

    monkeypatch.setattr(issuers, "async_credential", lambda: contextlib.nullcontext(FakeCredential()))
    async with opened(target, **ENTRA) as client:
        assert (await client.post(request())).status == 202
        target.always(401)
        failed = await client.post(request())
    assert {call.headers["Authorization"] for call in target.calls} == {"Bearer e1"}
    assert failed.error.startswith("no Entra token (ClientAuthenticationError, AADSTS500011;")
    assert not failed.sent


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (OAUTH | ENTRA, "BRIDGE_TARGET_ENTRA_SCOPE, not both"),
        (OAUTH | {"BRIDGE_TARGET_TOKEN": "hush"}, "not both"),
        (OAUTH | {"BRIDGE_TARGET_OAUTH_CLIENT_ID": ""}, "also needs BRIDGE_TARGET_OAUTH_CLIENT_ID"),
        (OAUTH | {"BRIDGE_TARGET_OAUTH_PARAMS": "audience=hush"}, "give a JSON object of parameters"),
        (OAUTH | {"BRIDGE_TARGET_OAUTH_PARAMS": {"client_secret": "hush"}}, "sends client_secret itself"),
        (OAUTH | {"BRIDGE_TARGET_OAUTH_PARAMS": {"scope": "hush"}}, "or scope in"),
        (OAUTH | {"BRIDGE_TARGET_OAUTH_AUTH_METHOD": "hush"}, "client_secret_post"),
        ({"BRIDGE_TARGET_OAUTH_PARAMS": {"audience": "hush"}}, "also needs BRIDGE_TARGET_OAUTH_TOKEN_URL"),
        (ENTRA | {"BRIDGE_TARGET_URL": "https://me:hush@jobs.test/"}, "user and password"),
        (ENTRA | {"BRIDGE_TARGET_HEADERS": {"authorization": "hush"}}, "Authorization in"),
        ({"BRIDGE_TARGET_ENTRA_SCOPE": "api://jobs"}, "ends in /.default"),
        ({"BRIDGE_TARGET_HEADERS": "X-Key: hush"}, "give a JSON object"),
        ({"BRIDGE_TARGET_HEADERS": {"idempotency-KEY": "hush"}}, "needs the header idempotency-KEY"),
        ({"BRIDGE_TARGET_HEADERS": {"X-Key: hush": ""}}, "a header's name"),
        ({"BRIDGE_TARGET_HEADERS": {"A": "hush\nB: 1"}}, "A: its value must be one line"),
        ({"BRIDGE_TARGET_HEADERS": {"A": "hush {subjet}"}}, "A: there is no field 'subjet'"),
        ({"BRIDGE_TARGET_HEADERS": {"A": "1", "a": "2"}}, "given twice"),
    ],
)
def test_a_mistake_or_a_conflict_stops_the_start(settings, words):
    with pytest.raises(SettingsError, match=words) as raised:
        TargetSettings.load(**settings)
    assert "hush" not in str(raised.value)

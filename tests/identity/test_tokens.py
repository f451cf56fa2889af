"""Which of an issuer's tokens get in, and what the issuer is asked."""

import time

import jwt
import pytest

from bridge import BridgeError
from bridge.serving.issuer import Issuer, IssuerUnavailable
from bridge.serving.oidc_settings import OidcSettings
from tests.support.identity import AUDIENCE, bearer
from tests.support.queue import Clock, RunningQueue
from tests.support.waiting import PATIENCE, eventually

TENANT, APP = "11111111-2222-3333-4444-555555555555", "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"


@pytest.fixture(autouse=True)
def _patient_calls(monkeypatch):
    monkeypatch.setattr("bridge.serving.issuer._CALL_SECONDS", PATIENCE)


@pytest.fixture
def start(issuer, tmp_path):
    return lambda **settings: RunningQueue(f"sqlite:///{tmp_path}/queue.db", **issuer.settings, **settings)


def test_only_the_issuers_own_live_tokens_get_in_beside_fixed_ones(start, issuer):
    claims = {"iss": issuer.url, "aud": AUDIENCE, "sub": "a", "exp": time.time() + 60, "roles": ["admin"]}
    with start(QUEUE_SUBMIT_TOKENS="fixed") as queue:
        for token, cause in [
            (issuer.token("submit", aud="api://other"), "is not for SBRIDGE_OIDC_AUDIENCE"),
            (issuer.token("submit", iss="https://elsewhere.test"), "is not from SBRIDGE_OIDC_ISSUER"),
            (issuer.token("submit", exp=time.time() - 60), "has expired"),
            (issuer.token("submit", nbf=time.time() + 600), "not valid yet"),
            (issuer.token("submit", exp=None), "is not valid"),
            (issuer.token("submit", signed_by="another"), "not signed by the issuer"),
            (jwt.encode(claims, None, "none", {"kid": "first"}), "is not valid"),
            (jwt.encode(claims, "shared" * 8, "HS256", {"kid": "first"}), "is not valid"),
            (issuer.token("submit") + "~verifier", ""),
            (issuer.token("submit", nonce="of an ID token"), "another sign-in"),
            ("a.b.c", ""),
            (None, ""),
        ]:
            assert cause in queue.submit(bearer(token), 401)["detail"]
        assert "the role submit" in queue.submit(bearer(issuer.token("Reader")), 403)["detail"]
        managed_identity = issuer.token("viewer", "submit", preferred_username=None)
        for token in ("fixed", managed_identity):
            queue.submit(bearer(token))


def test_a_new_key_works_at_once_and_known_keys_outlast_the_issuer(start, issuer, monkeypatch):
    monkeypatch.setattr("bridge.serving.issuer._PER_SECONDS", 3600)  # a later fetch would make each 401 a 503
    with start() as queue:
        queue.submit(bearer(issuer.token("submit")))
        issuer.published.append("second")
        queue.submit(bearer(issuer.token("submit", kid="second")))
        issuer.server.always(503)
        for number in range(30):
            queue.submit(bearer(issuer.token("submit", kid=str(number), signed_by="another")), 401)
        for kid in issuer.published:
            queue.submit(bearer(issuer.token("submit", kid=kid, sub="user-2")))
        assert len(issuer.server.calls) <= 6


def test_an_issuer_that_is_down_at_the_start_is_an_outage_and_stops_no_fixed_token(start, issuer):
    issuer.server.always(503)
    with start(QUEUE_SUBMIT_TOKENS="fixed") as queue:
        assert "SBRIDGE_OIDC_ISSUER" in queue.submit(bearer(issuer.token("submit")), 503)["detail"]
        queue.submit(bearer("fixed"))


@pytest.mark.anyio
async def test_an_outage_ends_unaided_and_a_withdrawn_key_stops_working(issuer):
    clock = Clock(0)
    reader = Issuer(issuer.url, clock)
    issuer.server.always(503)
    for _ in range(5):
        with pytest.raises(IssuerUnavailable):
            await reader.key("first")
    issuer.server.script, clock.now = issuer.answer, 10
    assert await reader.key("first")
    issuer.published, clock.now = ["second"], 4000
    reader.keep_fresh()
    await eventually(lambda: "first" not in reader.keys)


def test_the_request_limit_counts_by_identity(start, issuer):
    with start(OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW=1, OPENAPI_RATE_LIMIT_WINDOW_SECONDS=3600) as queue:
        for claims, code in [({}, 202), ({"jti": "renewed"}, 429), ({"sub": "user-2"}, 202)]:
            queue.submit(bearer(issuer.token("submit", **claims)), code)


@pytest.mark.parametrize(
    "given", [f"https://login.microsoftonline.com/{TENANT}/v2.0", f"https://sts.windows.net/{TENANT}/"]
)
def test_both_versions_of_entras_tokens_are_accepted(given):
    settings = OidcSettings.load(SBRIDGE_OIDC_ISSUER=given, SBRIDGE_OIDC_AUDIENCE=f"api://{APP}")
    assert settings.accepted_issuers == [
        f"https://login.microsoftonline.com/{TENANT}/v2.0",
        f"https://sts.windows.net/{TENANT}/",
    ]
    assert set(settings.accepted_audiences) == {APP, f"api://{APP}"}


@pytest.mark.parametrize(
    ("given", "audience", "cause"),
    [
        ("http://issuer.test", "a", "https"),
        ("https://issuer.test", "", "set both"),
        ("https://login.microsoftonline.com/common/v2.0", "a", "one tenant"),
    ],
)
def test_an_unsafe_issuer_is_refused(given, audience, cause):
    with pytest.raises(BridgeError, match=cause):
        OidcSettings.load(SBRIDGE_OIDC_ISSUER=given, SBRIDGE_OIDC_AUDIENCE=audience)

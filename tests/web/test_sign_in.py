"""Signing in to the page at a real OpenID Connect provider, in a browser."""

import re
import threading
import time
from operator import attrgetter

import oidc_provider_mock
import pytest
from authlib.oauth2 import OAuth2Request
from authlib.oauth2.rfc6749 import AuthorizationCodeGrant
from oidc_provider_mock import _app as mock_app
from playwright.sync_api import expect
from werkzeug.serving import make_server

from bridge.serving import oidc
from tests.support.identity import AUDIENCE, USER, bearer
from tests.support.queue import RunningQueue

pytestmark = pytest.mark.filterwarnings("ignore:Using the OpenID Connect grants")

PEOPLE = {"operator": ["admin"], "support": ["viewer"], "stranger": []}


def fit_to_our_authlib(monkeypatch):
    """The provider is written for an older Authlib, which had these under other names."""

    class Signing(mock_app.OpenIDCode):
        def resolve_client_private_key(self, _client):
            return self.get_jwt_config(None)["key"]

        def get_client_algorithm(self, _client):
            return self.get_jwt_config(None)["alg"]

        def get_client_claims(self, client):
            return {"iss": self.get_jwt_config(None)["iss"], "aud": client.get_client_id()}

    monkeypatch.setattr(mock_app, "OpenIDCode", Signing)
    for name in ("redirect_uri", "data"):
        monkeypatch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)


@pytest.fixture
def provider(monkeypatch):
    """The settings that name it."""
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    fit_to_our_authlib(monkeypatch)
    monkeypatch.setattr(AuthorizationCodeGrant, "TOKEN_ENDPOINT_AUTH_METHODS", ["none"])  # a public client
    users = [
        oidc_provider_mock.User(sub=name, claims={"roles": roles, "preferred_username": USER})
        for name, roles in PEOPLE.items()
    ]
    app = oidc_provider_mock.app(user_claims=users, require_nonce=True)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield {
        "SBRIDGE_OIDC_ISSUER": f"http://127.0.0.1:{server.server_port}",
        "SBRIDGE_OIDC_AUDIENCE": AUDIENCE,
        "SBRIDGE_OIDC_CLIENT_ID": "the-page",
    }
    server.shutdown()
    server.server_close()


@pytest.fixture
def page(start_page, provider, tab):
    tab.page.route(re.compile("^https:"), lambda route: route.fulfill())  # the provider's style sheet
    yield start_page(access=provider)
    tab.forgive("status of 40")


def sign_in(tab, name):
    tab.press("Sign in with your account")
    tab.press(name)


def test_a_person_signs_in_acts_and_signs_out(tab, page):
    tab.open(page, "audit")
    expect(tab.page.get_by_label("Token")).to_have_count(0)
    sign_in(tab, "operator")
    tab.shows("No action is on record")
    assert tab.page.url == f"{page.url}/#/audit"
    assert any("code_challenge_method=S256" in url for url in tab.requests)

    tab.open(page)
    tab.press("Pause requests")
    tab.says("Paused")
    tab.follow("Audit")
    tab.shows("Pause", USER)

    token = tab.page.evaluate("sessionStorage['sbridge-token']")
    assert page.http.get("/page/audit", headers=bearer(token.partition("~")[0])).status_code == 401
    tab.press("Sign out")
    expect(tab.button("Sign in with your account")).to_be_visible()
    assert token not in tab.page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert USER not in tab.page.content()


def test_a_person_with_no_role_is_told_so(tab, page):
    tab.open(page)
    sign_in(tab, "stranger")
    tab.shows("You have no role here")


def test_an_answer_with_another_state_is_not_used(tab, page):
    tab.open(page)
    tab.press("Sign in with your account")
    expect(tab.button("operator")).to_be_visible()
    tab.page.goto(re.sub(r"state=[\w-]+", "state=another", tab.page.url))
    tab.press("operator")
    tab.shows("That sign-in was not begun in this tab")
    assert not any(url.endswith("/finish") for url in tab.requests)


def test_an_expired_token_leads_back_to_the_sign_in(tab, page, monkeypatch):
    tab.open(page)
    sign_in(tab, "support")
    tab.shows("requests")
    with monkeypatch.context() as later:
        later.setattr(oidc, "time", type("Later", (), {"time": lambda: time.time() + 7200}))
        later.setattr(oidc, "_LEEWAY_SECONDS", -7200)
        tab.fire("refresh")
        tab.shows("Sign in again: the token")
    sign_in(tab, "support")
    tab.shows("requests")


def test_the_queues_own_page_signs_in_the_same_way(tab, page, provider, sqlite_url):
    with RunningQueue(sqlite_url, **provider, QUEUE_SUBMIT_TOKENS="submit") as queue:
        job_id = queue.add(args={"note": "private"}, headers=bearer("submit"))
        tab.open(queue, f"jobs/{job_id}")
        sign_in(tab, "operator")
        tab.shows("private")

"""An OpenID Connect issuer on loopback whose tokens are shaped like Entra's, and an Entra credential."""

import functools
import time

import jwt
import pytest
from azure.core.credentials import AccessToken
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.target import Answer, Target

AUDIENCE = "api://jobs"
USER = "night-shift@example.test"


@functools.cache
def key(_name):
    return rsa.generate_private_key(65537, 2048)


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


class Issuer:
    def __init__(self):
        self.server, self.published = Target(), ["first"]
        self.url = self.server.url.removesuffix("/v1/jobs")
        self.settings = {"SBRIDGE_OIDC_ISSUER": self.url, "SBRIDGE_OIDC_AUDIENCE": AUDIENCE}
        self.server.script = self.answer

    def answer(self, call):
        if call.path != "/keys":
            return Answer(200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
        public = jwt.algorithms.RSAAlgorithm.to_jwk
        keys = [public(key(name).public_key(), as_dict=True) | {"kid": name} for name in self.published]
        return Answer(200, {"keys": keys})

    def token(self, *roles, kid="first", signed_by=None, **changes):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "user-1", "preferred_username": USER}
        claims |= {"exp": time.time() + 600, "roles": roles, **changes}
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, key(signed_by or kid), "RS256", {"kid": kid})


@pytest.fixture
def issuer():
    running = Issuer()
    yield running
    running.server.close()


class Credential:
    """It gives `token`, and fails while that is None."""

    def __init__(self):
        self.token, self.lasts, self.scopes = None, 3600, []

    def get_token(self, scope):
        self.scopes.append(scope)
        if self.token is None:
            raise RuntimeError("AADSTS7000215: the secret hunter2 is wrong")
        return AccessToken(self.token, int(time.time()) + self.lasts)


@pytest.fixture(autouse=True)
def credential(monkeypatch):
    """In every test, since a real one would call a metadata address."""
    fake = Credential()
    monkeypatch.setattr("bridge.entra._credential", lambda _: fake)
    return fake

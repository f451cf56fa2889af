"""A refused certificate is explained with its cure, and the cure works."""

import contextlib
import re
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from bridge.outbound import certificate_problem, tls_context
from tests.drain.target.test_credentials import OAUTH
from tests.drain.target.test_target import opened, request
from tests.support.processes import require
from tests.support.target import Target

pytestmark = pytest.mark.anyio


def openssl(arguments):
    subprocess.run([require("openssl"), *arguments.split()], check=True, capture_output=True)


def make_ca(options=""):
    openssl(f"req -x509 -key ca.key -out ca.pem -subj /CN=ca {options}")


def trust(monkeypatch):
    """With the checks that Python 3.13 turns on."""
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    tls_context.cache_clear()
    tls_context().verify_flags |= ssl.VERIFY_X509_STRICT


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    openssl("genpkey -algorithm ed25519 -out ca.key")
    make_ca()
    Path("server.ext").write_text("subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=keyid")
    openssl("req -newkey ed25519 -nodes -keyout server.key -out server.csr -subj /CN=server")
    openssl(
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile server.ext -out server.pem"
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    with contextlib.closing(Target(context)) as running:
        yield running
    tls_context.cache_clear()


async def post(target, **settings):
    async with opened(target, **settings) as client:
        return await client.post(request())


async def test_the_target_is_reached_by_doing_what_each_error_says(server, monkeypatch):
    assert "SSL_CERT_FILE" in (await post(server)).error
    trust(monkeypatch)
    refused = await post(server)
    assert re.search("key usage extension.*Python 3.13", refused.error)
    assert (refused.sent, server.calls) == (False, [])

    make_ca(re.search("`(-addext .*?)`", refused.error)[1])
    trust(monkeypatch)
    assert (await post(server)).status == 202


async def test_the_issuers_certificate_is_explained_too(server, target, monkeypatch):
    trust(monkeypatch)
    reply = await post(target, **OAUTH | {"BRIDGE_TARGET_OAUTH_TOKEN_URL": server.url})
    assert re.match("no OAuth token.*Python 3.13.*keyUsage", reply.error)


async def test_the_refusal_is_found_behind_an_error_of_httpx(server, monkeypatch):
    trust(monkeypatch)
    async with httpx.AsyncClient(verify=tls_context(), trust_env=False) as client:
        with pytest.raises(httpx.ConnectError) as refused:
            await client.get(server.url)
    assert "keyUsage" in certificate_problem(refused.value)
    assert certificate_problem(ConnectionRefusedError()) is None

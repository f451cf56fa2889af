import contextlib
import gzip
import json
import threading
import zlib
from email.utils import formatdate

import pytest

from bridge.drain.domain.request import Request
from bridge.drain.settings import TargetSettings
from bridge.drain.target.client import TargetClient
from bridge.settings import SettingsError
from tests.support.processes import free_port

pytestmark = pytest.mark.anyio


def request(n=1, **fields):
    content = json.dumps({"n": n}).encode()
    return Request(str(n), f"order {n}/é", None, 1000, n, **{"key": f"key-{n}", "content": content} | fields)


@contextlib.asynccontextmanager
async def opened(target=None, **settings):
    url = {"BRIDGE_TARGET_URL": target.url} if target else {}
    client = TargetClient(TargetSettings.load(**url | settings))
    try:
        yield client
    finally:
        await client.close()


async def test_a_post_carries_the_key_the_correlation_and_the_order(target):
    async with opened(BRIDGE_TARGET_URL=f"{target.url}?code=a%2Fb", BRIDGE_TARGET_TOKEN="s3") as client:
        reply = await client.post(request(trace_headers={"traceparent": "00-a"}))
    [call] = target.calls
    assert (reply.status, call.path, call.content) == (202, "/v1/jobs?code=a%2Fb", b'{"n": 1}')
    names = ("Idempotency-Key", "X-Correlation-Id", "X-Job-Order", "traceparent", "Authorization")
    assert [call.headers[name] for name in names] == [
        "key-1",
        "order%201%2F%C3%A9",
        "1000-1",
        "00-a",
        "Bearer s3",
    ]


async def test_a_failure_that_repeats_our_secrets_has_them_blanked(target):
    headers = '{"X-Key": "a/gateway+key", "X-Mixed": "Key {{hush-hush}} {subject?}", "X-Version": "2"}'
    said = r"2 Bearer the-token, the-token, a\/gateway\u002Bkey, a%2Fgateway%2Bkey, {hush-hush}"
    async with opened(target, BRIDGE_TARGET_TOKEN="the-token", BRIDGE_TARGET_HEADERS=headers) as client:
        target.always(400, said.encode())
        assert (await client.post(request())).content == b"2 ***, ***, ***, ***, ***"
        target.always(200, {"results": [{"code": 422, "detail": "the-token"}]})
        assert b"the-token" in (await client.post(request())).content


async def test_a_redirect_is_not_followed(target):
    target.always(307, headers={"Location": "/elsewhere"})
    async with opened(BRIDGE_TARGET_URL=target.url) as client:
        assert (await client.post(request())).status == 307
    assert len(target.calls) == 1


async def test_a_refused_connection_sent_nothing_but_a_cut_or_a_timeout_may_have(target):
    async with opened(BRIDGE_TARGET_URL=f"http://127.0.0.1:{free_port()}/") as client:
        refused = await client.post(request())
    async with opened(BRIDGE_TARGET_URL=target.url) as client:
        target.always(hang_up=True)
        cut = await client.post(request())
    async with opened(BRIDGE_TARGET_URL=target.url, BRIDGE_TARGET_TIMEOUT_SECONDS=0.05) as client:
        target.always(after=threading.Event())
        late = await client.post(request())
    assert [(reply.status, reply.sent) for reply in (refused, cut, late)] == [
        (None, False),
        (None, True),
        (None, True),
    ]
    assert late.error == "no answer in 0.05 s"


async def test_a_huge_answer_is_cut_short_and_its_status_stands(target):
    target.always(202, b"x" * 8 * 1024 * 1024)
    async with opened(BRIDGE_TARGET_URL=target.url) as client:
        reply = await client.post(request())
    assert reply.status == 202
    assert len(reply.content) < 4 * 1024 * 1024


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("7", 7), ("0.5", 0.5), ("-3", 0), ("9999999", 3600), ("soon", None), ("nan", None)],
)
async def test_retry_after_in_seconds(target, value, seconds):
    target.always(429, headers={"Retry-After": value})
    async with opened(target) as client:
        assert (await client.post(request())).retry_after == seconds


async def test_retry_after_as_a_date_counts_by_the_targets_clock(target):
    dates = {"Date": formatdate(10**9, usegmt=True), "Retry-After": formatdate(10**9 + 600, usegmt=True)}
    target.always(503, headers=dates)
    async with opened(target) as client:
        assert (await client.post(request())).retry_after == 600


async def test_the_token_file_is_read_again_when_it_changes(target, tmp_path):
    file = tmp_path / "token"
    file.write_text("\ufeffold\r\n")
    async with opened(target, BRIDGE_TARGET_TOKEN_FILE=file, BRIDGE_TARGET_TOKEN_HEADER="X-Key") as client:
        for change in (
            lambda: None,
            file.unlink,
            lambda: file.write_text(""),
            lambda: file.write_text("newer"),
        ):
            change()
            await client.post(request())
    assert [call.headers["X-Key"] for call in target.calls] == ["old", "old", "old", "newer"]
    assert "Authorization" not in target.calls[-1].headers


async def test_a_missing_token_file_stops_the_start():
    with pytest.raises(SettingsError, match="BRIDGE_TARGET_TOKEN_FILE: No such file"):
        TargetClient(TargetSettings.load(BRIDGE_TARGET_TOKEN_FILE="nowhere"))


@pytest.mark.parametrize(
    ("encoding", "content", "answer"),
    [
        ("gzip", gzip.compress(b"ok"), b"ok"),
        ("deflate", zlib.compress(b"ok"), b"ok"),
        ("deflate", zlib.compress(b"ok", wbits=-15), b"ok"),
        ("gzip", gzip.compress(b"x" * 2**22), b"x" * 2**20),
        ("gzip", b"not packed", b""),
        ("br", b"ok", b"ok"),
    ],
    ids=lambda _: "",
)
async def test_an_answer_is_unpacked_up_to_the_limit_and_its_status_stands(target, encoding, content, answer):
    target.always(202, content, {"Content-Encoding": encoding})
    async with opened(target) as client:
        reply = await client.post(request())
    assert (reply.succeeded, reply.content) == (True, answer)


async def test_a_user_and_password_in_the_url_are_sent_as_basic(target):
    async with opened(BRIDGE_TARGET_URL=target.url.replace("//", "//me:p%40ss@")) as client:
        await client.post(request())
    assert target.calls[0].headers["Authorization"] == "Basic bWU6cEBzcw=="


async def test_a_post_goes_through_the_proxy(target, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", target.url.removesuffix("/v1/jobs"))
    async with opened(BRIDGE_TARGET_URL="http://jobs.test/v1/jobs") as client:
        assert (await client.post(request())).status == 202
    assert target.calls[0].headers["Host"] == "jobs.test"


async def test_tls_that_fails_sent_nothing(target):
    async with opened(BRIDGE_TARGET_URL=target.url.replace("http:", "https:")) as client:
        reply = await client.post(request())
    assert (reply.sent, reply.error.startswith("cannot connect"), target.calls) == (False, True, [])


async def test_headers_are_filled_and_an_empty_one_is_left_out(target):
    headers = {"X-Tenant": "t-{property.t}", "X-Note": "{subject?}", "user-agent": "mine {{1}}"}
    async with opened(target, BRIDGE_TARGET_HEADERS=json.dumps(headers)) as client:
        await client.post(request(header_fields={"property.t": "{subject}"}))
        assert client.headers_for({}) == {"user-agent": "mine {1}"}
    sent = target.calls[0].headers
    assert [sent.getall(name, None) for name in headers] == [["t-{subject}"], None, ["mine {1}"]]

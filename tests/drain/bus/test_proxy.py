import asyncio
from base64 import b64encode

import pytest
from azure.servicebus.exceptions import ServiceBusError

from bridge.drain.bus.client import Bus
from bridge.drain.bus.proxy import websocket_proxy
from bridge.settings import SettingsError


@pytest.fixture(autouse=True)
def _no_proxy_settings(monkeypatch):
    for name in ("https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.anyio
async def test_websockets_go_through_the_proxy_with_its_credentials(bridge, monkeypatch):
    heads = []

    async def refuse(reader, writer):
        heads.append(await reader.read(4096))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"  # also stands for the namespace
        monkeypatch.setenv("HTTPS_PROXY", f"me:p%40ss@{address}")
        text = f"Endpoint=sb://{address};SharedAccessKeyName=a;SharedAccessKey=b"
        async with Bus(bridge.load(SERVICEBUS_CONNECTION_STRING=text, SERVICEBUS_WEBSOCKETS=True)) as bus:
            with pytest.raises(ServiceBusError) as refusal:
                await bus.receiver().peek_messages()
    assert heads[0].startswith(b"CONNECT 127.0.0.1:")
    assert b64encode(b"me:p@ss") in heads[0]
    assert "p@ss" not in str(bus.explain(refusal.value))


def test_plain_amqp_ignores_the_proxy(bridge, bus, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1")
    assert Bus(bridge.load())._client._config.http_proxy is None


def test_no_proxy_is_honoured_and_other_kinds_of_proxy_are_refused(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://proxy.invalid")
    monkeypatch.setenv("NO_PROXY", ".direct.invalid")
    assert websocket_proxy("space.direct.invalid") is None
    with pytest.raises(SettingsError, match="HTTPS_PROXY"):
        websocket_proxy("space.other.invalid")

"""`sbridge up`: every part at once, with the local bus if no namespace is set."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pydantic import Field

from bridge.drain.settings import UP_FILE, BridgeSettings
from bridge.errors import BridgeError
from bridge.localbus import LocalBus
from bridge.queue.settings import QueueSettings
from bridge.settings import Settings
from bridge.stack import Stack, free_port, is_free

_LOCAL_BUS_PORT = 5672  # where it can, so that producers keep their connection string


class _Chosen(Settings):
    connection_string: str | None = Field(None, alias="SERVICEBUS_CONNECTION_STRING", repr=False)
    namespace: str | None = Field(None, alias="SERVICEBUS_NAMESPACE_FQDN")
    target_url: str | None = Field(None, alias="BRIDGE_TARGET_URL", repr=False)
    catch_up: str = Field("true", alias="SERVICEBUS_DRAIN_CATCH_UP")


@dataclass(frozen=True)
class Up:
    stack: Stack
    local_bus: LocalBus | None
    own_target: bool  # false if BRIDGE_TARGET_URL leads past our queue


@contextmanager
def bring_up(port: int, jobs: str | None) -> Iterator[Up]:
    queue, chosen = QueueSettings.load(), _Chosen.load()
    if not is_free(port):  # or the bridge would POST to whatever is there
        raise BridgeError(f"port {port} is not free for the queue; choose another with --port")
    port = port or free_port()
    ours = [f"http://{host}:{port}/v1/jobs" for host in ("127.0.0.1", "localhost")]
    own_target = chosen.target_url in (None, *ours)
    settings = (
        {"BRIDGE_TARGET_URL": ours[0], "SERVICEBUS_DRAIN_CATCH_UP": chosen.catch_up} if own_target else {}
    )
    if queue.has_tokens:
        settings |= _own_tokens(queue, for_bridge=own_target)
    with ExitStack() as running:
        local_bus = None
        if not (chosen.connection_string or chosen.namespace):
            local_bus = running.enter_context(_local_bus().in_thread())
            settings["SERVICEBUS_CONNECTION_STRING"] = local_bus.connection_string
        BridgeSettings.load(**settings)  # a bad one stops the start here, before any child
        stack = running.enter_context(Stack(port, jobs, {**os.environ, **settings}))
        stack.start()
        if local_bus:
            running.enter_context(_shared(settings))
        yield Up(stack, local_bus, own_target)


def _own_tokens(queue: QueueSettings, *, for_bridge: bool) -> dict[str, str]:
    """The queue asks for tokens, so its neighbours get one that lasts as long as they do."""
    token = secrets.token_urlsafe()
    settings = {"QUEUE_WORKER_TOKENS": ",".join([*queue.worker_tokens, token]), "QUEUE_TOKEN": token}
    if for_bridge:
        settings |= {
            "BRIDGE_TARGET_TOKEN": token,
            "BRIDGE_TARGET_TOKEN_FILE": "",
            "BRIDGE_TARGET_TOKEN_HEADER": "",
        }
    return settings


def _local_bus() -> LocalBus:
    named = BridgeSettings.load(SERVICEBUS_CONNECTION_STRING=LocalBus(_LOCAL_BUS_PORT).connection_string)
    drained = [f"{named.queue_or_topic}/{named.subscription}"] if named.subscription else []
    heard = [f"{named.response_topic}/all"] if named.response_topic else []
    return LocalBus(
        _LOCAL_BUS_PORT if is_free(_LOCAL_BUS_PORT) else 0,
        session_queues=[named.entity] if named.sessions else [],
        subscriptions=drained + heard,
        dead_letter_on_expiry=True,
    )


@contextmanager
def _shared(settings: dict[str, str]) -> Iterator[None]:
    """Leaves the bridge's settings, a token among them, where the operator's commands look."""
    UP_FILE.parent.mkdir(exist_ok=True)
    UP_FILE.touch(0o600)
    UP_FILE.write_text(json.dumps({k: v for k, v in settings.items() if not k.startswith("QUEUE_")}))
    try:
        yield
    finally:
        UP_FILE.unlink(missing_ok=True)

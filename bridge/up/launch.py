"""Starts every part for `sbridge up`, with the local bus if no namespace is set."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pydantic import Field

from bridge.drain.settings import UP_FILE, load_routes
from bridge.errors import BridgeError
from bridge.localbus import LocalBus
from bridge.queue.settings import QueueSettings
from bridge.settings import Settings
from bridge.up.processes import ChildProcesses, free_port, is_free

_LOCAL_BUS_PORT = 5672  # used whenever it is free, so that the connection string stays the same


class _UserSettings(Settings):
    connection_string: str | None = Field(None, alias="SERVICEBUS_CONNECTION_STRING", repr=False)
    namespace: str | None = Field(None, alias="SERVICEBUS_NAMESPACE_FQDN")
    target_url: str | None = Field(None, alias="BRIDGE_TARGET_URL", repr=False)
    routes_file: str | None = Field(None, alias="BRIDGE_ROUTES_FILE")
    catch_up: str = Field("true", alias="SERVICEBUS_DRAIN_CATCH_UP")


@dataclass(frozen=True)
class RunningSystem:
    processes: ChildProcesses
    local_bus: LocalBus | None
    own_target: bool  # false if BRIDGE_TARGET_URL names something other than our queue
    routes_file: str | None


@contextmanager
def launch(port: int, jobs: str | None) -> Iterator[RunningSystem]:
    queue, chosen = QueueSettings.load(), _UserSettings.load()
    if not is_free(port):  # or the bridge would POST to whatever is there
        raise BridgeError(f"port {port} is not free for the queue; choose another with --port")
    port = port or free_port()
    ours = [f"http://{host}:{port}/v1/jobs" for host in ("127.0.0.1", "localhost")]
    own_target = chosen.target_url in (None, *ours)
    settings = (
        {"BRIDGE_TARGET_URL": ours[0], "SERVICEBUS_DRAIN_CATCH_UP": chosen.catch_up} if own_target else {}
    )
    if queue.has_tokens:
        settings |= _internal_tokens(queue, for_bridge=own_target)
    routes = {"BRIDGE_ROUTES_FILE": chosen.routes_file} if chosen.routes_file else {}
    UP_FILE.unlink(missing_ok=True)  # a killed run leaves its settings behind
    with ExitStack() as running:
        local_bus = None
        if not (chosen.connection_string or chosen.namespace):
            local_bus = running.enter_context(_local_bus().in_thread())
            settings["SERVICEBUS_CONNECTION_STRING"] = local_bus.connection_string
        load_routes(None, mask_args=False, **settings)  # fails on a bad setting before any child starts
        processes = running.enter_context(ChildProcesses(port, jobs, {**os.environ, **settings}))
        processes.start()
        if local_bus or routes:
            running.enter_context(_settings_file((settings if local_bus else {}) | routes))
        yield RunningSystem(processes, local_bus, own_target, chosen.routes_file)


def _internal_tokens(queue: QueueSettings, *, for_bridge: bool) -> dict[str, str]:
    """The queue requires tokens, so the worker and the bridge get a random one for this run."""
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
    """Has the entities of every route that names no namespace of its own."""
    every = load_routes(SERVICEBUS_CONNECTION_STRING=LocalBus(_LOCAL_BUS_PORT).connection_string).values()
    routes = [route for route in every if route.namespace.endswith(f":{_LOCAL_BUS_PORT}")]
    drained = [f"{route.queue_or_topic}/{route.subscription}" for route in routes if route.subscription]
    responses = [f"{route.response_topic}/all" for route in routes if route.response_topic]
    return LocalBus(
        _LOCAL_BUS_PORT if is_free(_LOCAL_BUS_PORT) else 0,
        session_queues=[route.entity for route in routes if route.sessions],
        subscriptions=dict.fromkeys(drained + responses),
        dead_letter_on_expiry=True,
    )


@contextmanager
def _settings_file(settings: dict[str, str]) -> Iterator[None]:
    """Writes the bridge's settings, which may include a token, to the file that operators' commands read."""
    UP_FILE.parent.mkdir(exist_ok=True)
    UP_FILE.touch(0o600)
    UP_FILE.write_text(json.dumps({k: v for k, v in settings.items() if not k.startswith("QUEUE_")}))
    try:
        yield
    finally:
        UP_FILE.unlink(missing_ok=True)

"""Prepares every part for `sbridge up`, with the local bus if no namespace is set."""

import json
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pydantic import Field

from bridge.errors import BridgeError
from bridge.queue.access_settings import QueueAccessSettings
from bridge.settings import CommaSeparated, Settings, read_environment
from bridge.up import route_check
from bridge.up.processes import ChildProcesses, every_part, free_port, is_free
from bridge.up_file import UP_FILE, bus_digest

if TYPE_CHECKING:
    from bridge.up.routes_bus import RoutesBus

_USUAL_BUS_PORT = 5672  # used whenever it is free, so that the connection string stays the same
_USUAL_PAGE_PORT = 8800  # not 8081, which is where a second queue is usually put


class _UserSettings(Settings):
    connection_string: str | None = Field(None, alias="SERVICEBUS_CONNECTION_STRING", repr=False)
    namespace: str | None = Field(None, alias="SERVICEBUS_NAMESPACE_FQDN")
    target_url: str | None = Field(None, alias="BRIDGE_TARGET_URL", repr=False)
    routes_file: str | None = Field(None, alias="BRIDGE_ROUTES_FILE")
    """A TOML file of routes, for which the other variables are defaults. `--routes` overrides it."""
    catch_up: str = Field("true", alias="SERVICEBUS_DRAIN_CATCH_UP")
    page_tokens: CommaSeparated[str] = Field((), alias="BRIDGE_ADMIN_TOKENS", repr=False)


@dataclass(frozen=True)
class LocalSystem:
    processes: ChildProcesses
    page_url: str
    page_token_setting: str | None  # the variable whose tokens the page takes, if it asks for one
    local_bus: "RoutesBus | None"
    own_target: bool  # false if BRIDGE_TARGET_URL names something other than our queue
    routes_file: str | None
    settings: dict[str, str] = field(repr=False)

    def prepare_routes(self) -> None:
        """Fails on a bad setting before the bridge starts, and gives the local bus the routes' entities."""
        if self.local_bus:
            self.local_bus.add_entities(*route_check.load(self.settings))
        else:
            route_check.check_apart(self.settings)


@contextmanager
def launch(
    port: int, jobs: str | None, bus_port: int | None, page_port: int | None = None
) -> Iterator[LocalSystem]:
    """The caller starts the processes. They are stopped on the way out."""
    queue, chosen = QueueAccessSettings.load(), _UserSettings.load()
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
            local_bus = _start_bus(running, bus_port, port)
            settings["SERVICEBUS_CONNECTION_STRING"] = local_bus.connection_string
        elif bus_port is not None:
            raise BridgeError("--bus-port is for the local bus, which is not used when a namespace is set")
        listener = running.enter_context(_page_listener(page_port, port))
        for_queue, for_page = _page_tokens(queue, chosen)
        environment = {**os.environ, **settings, **for_queue}
        processes = running.enter_context(ChildProcesses(*every_part(port, jobs), environment))
        processes.add_page(listener, for_page)
        bus = bus_digest(
            settings.get("SERVICEBUS_CONNECTION_STRING", chosen.connection_string), chosen.namespace
        )
        # If this run is killed, a later bridge on a real namespace must not inherit its token or its pace.
        shared = {name: value for name, value in settings.items() if local_bus or name == "BRIDGE_TARGET_URL"}
        running.enter_context(_settings_file({"bus": bus} | shared | routes))
        page_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        sign_in = (
            "BRIDGE_ADMIN_TOKENS"
            if chosen.page_tokens
            else "QUEUE_ADMIN_TOKENS"
            if queue.admin_tokens
            else None
        )
        yield LocalSystem(processes, page_url, sign_in, local_bus, own_target, chosen.routes_file, settings)


def _internal_tokens(queue: QueueAccessSettings, *, for_bridge: bool) -> dict[str, str]:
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


def _page_tokens(queue: QueueAccessSettings, chosen: _UserSettings) -> tuple[dict[str, str], dict[str, str]]:
    """Settings for the queue and for the page. Only a page that asks for a token gets to be an admin."""
    guards = chosen.page_tokens or queue.admin_tokens
    if not (queue.has_tokens and (guards or queue.issuer)):
        return {}, {}
    token = secrets.token_urlsafe()
    for_page = {"BRIDGE_ADMIN_TOKENS": ",".join(guards), "QUEUE_TOKEN": token}
    if not read_environment().get("BRIDGE_VIEWER_TOKENS"):
        for_page["BRIDGE_VIEWER_TOKENS"] = ",".join(queue.viewer_tokens)
    return {"QUEUE_ADMIN_TOKENS": ",".join([*queue.admin_tokens, token])}, for_page


def _page_listener(chosen: int | None, queue_port: int) -> socket.socket:
    for port in [_USUAL_PAGE_PORT, 0] if chosen is None else [chosen]:
        with suppress(OSError):
            if port != queue_port:
                return socket.create_server(("127.0.0.1", port))
    raise BridgeError(f"port {chosen} is not free for the page; choose another with --page-port")


def _start_bus(running: ExitStack, chosen: int | None, queue_port: int) -> "RoutesBus":
    from bridge.up.routes_bus import RoutesBus

    for port in [_USUAL_BUS_PORT, 0] if chosen is None else [chosen]:
        with suppress(BridgeError):
            if port != queue_port:
                return running.enter_context(RoutesBus(port, dead_letter_on_expiry=True).in_thread())
    raise BridgeError(f"port {chosen} is not free for the local bus; choose another with --bus-port")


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

"""Two ways to talk to the bus: the SDK, and bare frames for what the SDK cannot say."""

import asyncio
import socket
import time
from collections import deque

from bridge.localbus.amqp.definitions import (
    RECEIVER,
    Attach,
    Begin,
    Flow,
    Open,
    SourceTerminus,
    TargetTerminus,
)
from bridge.localbus.amqp.frames import AMQP_HEADER, Frame, FrameParser
from tests.support.waiting import PATIENCE

WINDOWS = {"next_outgoing_id": 0, "incoming_window": 10_000, "outgoing_window": 10_000}


class Clock:
    """Stands still until a test moves `now`."""

    def __init__(self):
        self.now = float(int(time.time()) + 3600)  # ahead, so that the SDK leaves all verdicts to the bus

    def __call__(self):
        return self.now


class Handler:
    """A sender, receiver or session of either SDK, called as the sync one is."""

    def __init__(self, handler, runner):
        self._handler, self._runner = handler, runner

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._handler, name)(*arguments, **options)
            return self._runner.run(result) if asyncio.iscoroutine(result) else result

        return call

    @property
    def session(self):
        return Handler(self._handler.session, self._runner)

    @property
    def session_id(self):
        return self._handler.session.session_id

    def take(self, count=1):
        messages = []
        while len(messages) < count:
            batch = self.receive_messages(count - len(messages), max_wait_time=PATIENCE)
            assert batch, f"only {len(messages)} of {count} messages came"
            messages += batch
        return messages


class Clients:
    def __init__(self, module, runner, opened):
        self._module, self._runner, self._opened = module, runner, opened

    def sender(self, bus, name="requests", *, kind="queue", key=None):
        # By default a write gives up after 0.2 s, which a busy machine can take.
        return self._open(bus, key, f"get_{kind}_sender", name, socket_timeout=5)

    def receiver(self, bus, name="requests", *, key=None, **options):
        kind = "subscription" if "/" in name else "queue"
        return self._open(bus, key, f"get_{kind}_receiver", *name.split("/"), socket_timeout=0.05, **options)

    def _open(self, bus, key, method, *names, **options):
        text = bus.connection_string_for(key) if key else bus.connection_string
        client = self._module.ServiceBusClient.from_connection_string(text, retry_total=0)
        self._opened.callback(Handler(client, self._runner).close)
        return Handler(getattr(client, method)(*names, **options), self._runner)


class RawClient:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self._parser, self._frames = FrameParser(), deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, performative, payload=b""):
        self.socket.sendall(Frame(performative, 0, payload).encode())

    def read(self):
        """The next frame, or None once the bus has hung up."""
        while not self._frames:
            if not (data := self.socket.recv(65536)):
                return None
            self._frames.extend(frame for frame in self._parser.feed(data) if isinstance(frame, Frame))
        return self._frames.popleft()

    def until(self, kind):
        """The performatives up to and including the next of this kind."""
        seen = [self.read().performative]
        while not isinstance(seen[-1], kind):
            seen.append(self.read().performative)
        return seen

    def attach(self, role=RECEIVER, filter=None, address="requests"):
        """Opens the connection and asks for a link, whose handle is 0."""
        self.socket.sendall(AMQP_HEADER)
        self.send(Open(container_id="test"))
        self.send(Begin(**WINDOWS))
        source, target = SourceTerminus(address=address, filter=filter), TargetTerminus(address=address)
        self.send(Attach(name="link", handle=0, role=role, source=source, target=target))
        return self

    def flow(self, credit, *, seen=0, drain=False):
        """Grants credit, and gives what the bus sends up to its echo."""
        self.send(Flow(**WINDOWS, handle=0, delivery_count=seen, link_credit=credit, drain=drain, echo=True))
        return self.until(Flow)


def bodies(messages):
    return [str(message) for message in messages]

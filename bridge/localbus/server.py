"""`LocalBus`: starts and stops the bus, and lets tests inspect it and simulate outages."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self, TypeVar

from bridge.localbus.entities.base import EntityCounts, EntityOptions
from bridge.localbus.entities.namespace import Namespace, subscription_path
from bridge.localbus.entities.session_queue import SessionQueue
from bridge.localbus.protocol.channel import ConnectionContext
from bridge.localbus.protocol.frame_writer import FrameWriter
from bridge.localbus.protocol.listener import HOST, Listener
from bridge.localbus.protocol.permissions import ROOT_KEY, Keys, Permissions
from bridge.localbus.protocol.throttle import CallKind, Throttle

T = TypeVar("T")

_CLOCK_CHECK_SECONDS = 0.05


class LocalBus:
    """Runs under `async with bus` or `with bus.in_thread()`. While it runs, any thread may call it.

    Entities are named `queue` or `topic/subscriptions/name`; add `/$DeadLetterQueue` for their dead letters.
    """

    def __init__(
        self,
        port: int = 0,
        *,
        lock_seconds: float = 60,
        max_delivery_count: int = 10,
        delay: float = 0,
        queues: Iterable[str] = (),
        session_queues: Iterable[str] = (),
        subscriptions: Iterable[str] = (),
        auto_create: bool = True,
        dead_letter_on_expiry: bool = False,
        max_message_bytes: int = 100 * 1024 * 1024,
        keys: Keys | None = None,
        throttle_every: int = 0,
        operations_per_second: int = 0,
        partitions: int = 1,
        forward_dead_letters: Mapping[str, str] | None = None,
        duplicate_detection_seconds: float = 0,
        count_releases: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.port = port
        self._thread: threading.Thread | None = None
        self._throttle = throttle = Throttle(throttle_every, operations_per_second)
        options = EntityOptions(
            lock_seconds=lock_seconds,
            max_delivery_count=max_delivery_count,
            dead_letter_on_expiry=dead_letter_on_expiry,
            partitions=partitions,
            duplicate_detection_seconds=duplicate_detection_seconds,
            count_releases=count_releases,
            clock=clock,
        )
        self._namespace = namespace = Namespace(options, auto_create=auto_create)
        for name in session_queues:
            namespace.declare(name, SessionQueue)
        for name in (*queues, *map(subscription_path, subscriptions)):
            namespace.declare(name)
        for source, destination in (forward_dead_letters or {}).items():
            namespace.forward_dead_letters(source, destination)

        def new_context(transport: asyncio.Transport) -> ConnectionContext:
            writer, permissions = FrameWriter(transport, delay), Permissions(keys)
            return ConnectionContext(writer, namespace, permissions, throttle, max_message_bytes)

        self._new_context = new_context

    async def __aenter__(self) -> Self:
        self._listener = Listener(self.port, self._new_context)
        self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()
        self.port = self._listener.port
        self._listener.resume()
        self._check_clock()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._timer.cancel()
        await self._listener.close()
        self._thread = None

    @contextmanager
    def in_thread(self) -> Iterator[Self]:
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="localbus", daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(self.__aenter__(), loop).result()
            try:
                yield self
            finally:
                asyncio.run_coroutine_threadsafe(self.__aexit__(), loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    @property
    def connection_string(self) -> str:
        return self.connection_string_for(ROOT_KEY)

    def connection_string_for(self, key_name: str) -> str:
        return (
            f"Endpoint=sb://{HOST}:{self.port};SharedAccessKeyName={key_name};"
            "SharedAccessKey=local;UseDevelopmentEmulator=true"
        )

    def counts(self, entity: str) -> EntityCounts:
        return self._call(lambda: self._namespace.entity(entity).counts())

    def send(self, entity: str, messages: Iterable[bytes]) -> None:
        """Enqueues encoded AMQP messages without a connection."""
        self._call(lambda: self._namespace.send(entity, messages))

    def peek(self, entity: str) -> list[bytes]:
        """All of an entity's messages, as `ServiceBusReceivedMessage.from_bytes` takes them."""
        return self._call(lambda: [entry.encode() for entry in self._namespace.entity(entity).messages()])

    def throttle_next(self, calls: int, kind: CallKind | None = None) -> None:
        """Refuses the next calls of this kind, or of any kind, as throttled. Zero ends that."""
        self._call(lambda: self._throttle.refuse_next(calls, kind))

    @property
    def throttled_calls(self) -> int:
        return self._throttle.refused

    def operations(self) -> Counter[str]:
        """How many it has served, by kind."""
        return self._call(lambda: +self._throttle.operations)

    def drop_connections(self) -> None:
        """Cuts every connection with no closing frame. Locks stay until they expire."""
        self._call(self._listener.drop_connections)

    def silence_connections(self) -> None:
        """The connections that are open now never carry anything again. New ones work."""
        self._call(self._listener.silence_connections)

    def stop_listening(self) -> None:
        """Begins an outage: connections are cut and new ones refused. Messages are kept."""
        self._call(self._listener.stop)

    def resume_listening(self) -> None:
        self._call(self._listener.resume)

    def _check_clock(self) -> None:
        self._timer = self._loop.call_later(_CLOCK_CHECK_SECONDS, self._check_clock)
        self._namespace.apply_elapsed_time()

    def _call(self, action: Callable[[], T]) -> T:
        """While the bus runs, only its own thread touches its state."""
        if self._thread in (None, threading.current_thread()):
            return action()

        async def act() -> T:
            return action()

        return asyncio.run_coroutine_threadsafe(act(), self._loop).result()

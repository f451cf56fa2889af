"""Finds entities by name, and routes what is sent to them. Names are not case-sensitive."""

from collections import defaultdict
from collections.abc import Iterable

from bridge.localbus.entities.base import BaseEntity, EntityOptions
from bridge.localbus.entities.duplicates import DuplicateDetector
from bridge.localbus.entities.message import AmqpMessage
from bridge.localbus.entities.partitions import Sequencer
from bridge.localbus.entities.queue import MessageQueue
from bridge.localbus.entities.session_queue import SessionQueue
from bridge.localbus.errors import NotAllowed, NotFound

_SUBSCRIPTIONS = "/subscriptions/"
_DEAD_LETTERS = "/$deadletterqueue"


def subscription_path(name: str) -> str:
    """Expands `topic/name` to `topic/subscriptions/name`."""
    if _SUBSCRIPTIONS in name.lower():
        return name
    topic, _, subscription = name.rpartition("/")
    if not topic or not subscription:
        raise NotAllowed(f"a subscription is named TOPIC/NAME, and {name!r} is not")
    return topic + _SUBSCRIPTIONS + subscription


class Namespace:
    def __init__(self, options: EntityOptions, *, auto_create: bool) -> None:
        self._options, self._auto_create = options, auto_create
        self._queues: dict[str, MessageQueue] = {}
        self._topics: dict[str, list[MessageQueue]] = {}
        self._sequencers: defaultdict[str, Sequencer] = defaultdict(lambda: Sequencer(options.partitions))
        self._detectors: defaultdict[str, DuplicateDetector] = defaultdict(lambda: DuplicateDetector(options))

    def declare(self, name: str, kind: type[MessageQueue] = MessageQueue) -> MessageQueue:
        """Creates the entity, unless one with this name already exists."""
        path = name.lower()
        if path not in self._queues:
            sent_to, is_subscription, _ = path.partition(_SUBSCRIPTIONS)
            self._queues[path] = kind(self._options, self._sequencers[sent_to])
            if is_subscription:
                self._topics.setdefault(sent_to, []).append(self._queues[path])
        return self._queues[path]

    def forward_dead_letters(self, source: str, destination: str) -> None:
        """Sends what `source` dead-letters to a queue or topic, and not to its dead-letter queue."""
        if source.lower() == destination.lower():
            raise NotAllowed(f"'{source}' cannot forward its dead letters to itself.")
        if not isinstance(queue := self.entity(source), MessageQueue):
            raise NotAllowed(f"'{source}' has no dead letters: only queues and subscriptions do.")
        queues = self.destinations(destination)

        def forward(message: AmqpMessage) -> None:
            self._enqueue(destination.lower(), queues, message.forwarded_from(source))

        queue.forward_dead_letter = forward

    def receivable(self, name: str) -> BaseEntity:
        """The entity that a receiver with this address reads from."""
        entity, owner = self.entity(name), self._queues[name.lower().removesuffix(_DEAD_LETTERS)]
        if entity is owner.dead_letters and owner.forward_dead_letter:
            raise NotAllowed("Cannot create a message receiver on an entity with auto-forwarding enabled.")
        return entity

    def entity(self, name: str) -> BaseEntity:
        """The queue, subscription or dead-letter queue of this name, with elapsed time applied."""
        path = name.lower().removesuffix(_DEAD_LETTERS)
        if path in self._topics:
            raise NotAllowed(f"'{name}' is a topic: receive from one of its subscriptions.")
        if path not in self._queues and not self._auto_create:
            raise NotFound(f"The messaging entity '{name}' could not be found.")
        queue = self.declare(path)
        queue.apply_elapsed_time()
        return queue if path == name.lower() else queue.dead_letters

    def destinations(self, name: str) -> list[MessageQueue]:
        """The queue of this name, or the subscriptions of this topic."""
        path = name.lower()
        if path in self._topics:
            return self._topics[path]
        if _SUBSCRIPTIONS not in path and isinstance(queue := self.entity(name), MessageQueue):
            return [queue]
        raise NotAllowed(f"'{name}' cannot be sent to: only queues and topics can.")

    def send(self, name: str, payloads: Iterable[bytes]) -> list[int]:
        """Takes all of these messages or none, and gives their sequence numbers."""
        path, queues = name.lower(), self.destinations(name)
        messages = [AmqpMessage.parse(payload) for payload in payloads]
        needs_sessions = isinstance(self._queues.get(path), SessionQueue)
        if needs_sessions and any(message.session_id is None for message in messages):
            raise NotAllowed("The SessionId was not set on a message, and the entity requires sessions.")
        return [self._enqueue(path, queues, message) for message in messages]

    def apply_elapsed_time(self) -> None:
        for queue in self._queues.values():
            queue.apply_elapsed_time()

    def _enqueue(self, path: str, queues: list[MessageQueue], message: AmqpMessage) -> int:
        """A duplicate is dropped, and its sender is not told."""
        number = self._sequencers[path].number(message)
        if self._detectors[path].admit(message):
            for queue in queues:
                queue.enqueue(message, number)
        return number

"""Duplicate detection: remembers which message ids one queue or topic has accepted lately."""

from collections import OrderedDict

from bridge.localbus.entities.base import EntityOptions
from bridge.localbus.entities.message import AmqpMessage


class DuplicateDetector:
    def __init__(self, options: EntityOptions) -> None:
        self._options = options
        self._accepted_at: OrderedDict[tuple[bytes, str | None], float] = OrderedDict()  # oldest first

    def admit(self, message: AmqpMessage) -> bool:
        """False for a duplicate. On a partitioned entity the partition key is part of the identity."""
        if not (window := self._options.duplicate_detection_seconds):
            return True
        now = self._options.clock()
        while self._accepted_at and next(iter(self._accepted_at.values())) <= now - window:
            self._accepted_at.popitem(last=False)
        identity = (message.message_id, message.partition_key if self._options.partitions > 1 else None)
        if identity in self._accepted_at:
            return False
        self._accepted_at[identity] = now
        return True

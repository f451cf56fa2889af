"""Puts each message in a partition, and numbers it there. The partition is the number's top 16 bits."""

from collections import Counter
from itertools import cycle
from zlib import crc32

from bridge.localbus.entities.message import AmqpMessage

_POSITION_BITS = 48


def partition_of(sequence_number: int) -> int:
    return sequence_number >> _POSITION_BITS


def position_of(sequence_number: int) -> int:
    """The message's place within its partition."""
    return sequence_number % (1 << _POSITION_BITS)


def first_number_in(partition: int) -> int:
    return partition << _POSITION_BITS


def partition_ids(count: int) -> range:
    """An entity that is not partitioned has only partition 0, so its numbers start at 1."""
    return range(1, count + 1) if count > 1 else range(1)


class Sequencer:
    """Serves one queue, or all the subscriptions of one topic."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partition_ids(partitions)
        self._turns = cycle(self._partitions)
        self._last_positions: Counter[int] = Counter()

    def number(self, message: AmqpMessage) -> int:
        """Messages with one key share a partition. Those with no key go to each partition in turn."""
        if message.partition_key is None:
            partition = next(self._turns)
        else:
            digest = crc32(message.partition_key.encode(errors="surrogateescape"))
            partition = self._partitions[digest % len(self._partitions)]
        self._last_positions[partition] += 1
        return first_number_in(partition) + self._last_positions[partition]

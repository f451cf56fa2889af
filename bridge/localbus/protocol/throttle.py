"""Counts operations, and decides which calls are refused as throttled."""

import math
import time
from collections import Counter
from typing import Literal

from bridge.localbus.errors import ServerBusy

CallKind = Literal["attach", "send", "settle", "peek", "renew"]


class Throttle:
    """Shared by all connections, as a namespace's allowance is."""

    def __init__(self, every: int, allowance: int = 0) -> None:
        """`every` refuses each nth call, so a run can be repeated. `allowance` is operations in a second."""
        self.refused = 0
        self.operations = Counter[str]()
        self._allowance, self._second, self._used = allowance or math.inf, 0, 0
        self._every, self._calls = every, 0
        self._to_refuse: dict[CallKind | None, int] = {}

    def refuse_next(self, calls: int, kind: CallKind | None) -> None:
        self._to_refuse[kind] = calls

    def count(self, kind: str, messages: int = 1) -> None:
        """As on a Standard namespace, each message that is sent, received or peeked is one operation."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._used = second, 0
        self.operations[kind] += messages
        self._used += messages

    def admit(self, kind: CallKind) -> None:
        """Call it before the work, because a throttled call has no effect."""
        self._calls += 1
        self.count(kind, 0)
        if (
            self._take_refusal(kind)
            or self._take_refusal(None)
            or self._is_due()
            or self._used >= self._allowance
        ):
            self.refused += 1
            raise ServerBusy(
                "The request was terminated because the entity is being throttled. "
                "Error code: 50009. Please wait 2 seconds and try again."
            )
        self.count(kind, kind != "attach")

    def _take_refusal(self, kind: CallKind | None) -> bool:
        if left := self._to_refuse.get(kind, 0):
            self._to_refuse[kind] = left - 1
        return left > 0

    def _is_due(self) -> bool:
        return self._every > 0 and self._calls % self._every == 0

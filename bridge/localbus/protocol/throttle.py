"""Decides which calls are refused as throttled. It only counts calls, so a run can be repeated."""

from typing import Literal

from bridge.localbus.errors import ServerBusy

CallKind = Literal["attach", "send", "settle", "peek", "renew"]


class Throttle:
    """Shared by all connections, as a namespace's allowance is."""

    def __init__(self, every: int) -> None:
        self.refused = 0
        self._every, self._calls = every, 0
        self._to_refuse: dict[CallKind | None, int] = {}

    def refuse_next(self, calls: int, kind: CallKind | None) -> None:
        self._to_refuse[kind] = calls

    def admit(self, kind: CallKind) -> None:
        """Call it before the work, because a throttled call has no effect."""
        self._calls += 1
        if self._take_refusal(kind) or self._take_refusal(None) or self._is_due():
            self.refused += 1
            raise ServerBusy(
                "The request was terminated because the entity is being throttled. "
                "Error code: 50009. Please wait 2 seconds and try again."
            )

    def _take_refusal(self, kind: CallKind | None) -> bool:
        if left := self._to_refuse.get(kind, 0):
            self._to_refuse[kind] = left - 1
        return left > 0

    def _is_due(self) -> bool:
        return self._every > 0 and self._calls % self._every == 0

"""The two limits on receiving: messages in a tick, and requests under way at once."""

from collections.abc import Callable


class Budget:
    """How many messages may still be received in this tick."""

    def __init__(self, on_change: Callable[[], object], clock: Callable[[], float]) -> None:
        self.left = self.spent = self._size = 0  # `spent` counts from the start, across ticks
        self._on_change, self._clock, self._refill_until = on_change, clock, 0.0

    def grant(self, messages: int, *, refill_for: float = 0) -> None:
        """What an earlier tick left over is not added, so the ceiling holds after a quiet period too."""
        self.left = self._size = messages
        self._refill_until = self._clock() + refill_for
        self._on_change()

    def spend(self) -> None:
        self.left, self.spent = self.left - 1, self.spent + 1
        if self.left <= 0:
            if self._clock() < self._refill_until:
                self.left = self._size
            self._on_change()


class Window:
    """How many requests may be under way. It starts at 1, so that few messages meet an outage."""

    def __init__(self, widest: int) -> None:
        self.size, self._widest = 1, widest

    def widen(self, by: int = 1) -> None:
        self.size = min(self._widest, self.size + by)

    def reset(self) -> None:
        self.size = 1

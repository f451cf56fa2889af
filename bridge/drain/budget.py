"""How many messages may still be received in this tick."""

import time
from collections.abc import Callable


class Budget:
    def __init__(self, on_change: Callable[[], object]) -> None:
        self.left = self._size = 0
        self._refill_until = 0.0
        self._on_change = on_change

    def grant(self, messages: int, *, refill_for: float = 0) -> None:
        """What an earlier tick left over is not added, so the ceiling holds after a quiet spell too."""
        self.left = self._size = messages
        self._refill_until = time.monotonic() + refill_for
        self._on_change()

    def spend(self) -> None:
        self.left -= 1
        if self.left <= 0:
            if time.monotonic() < self._refill_until:
                self.left = self._size
            self._on_change()

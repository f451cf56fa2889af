"""How a long operation reports its progress."""

from collections.abc import Callable

Advance = Callable[[int], object]  # called with how many more messages are done


def no_progress(_: int) -> None:
    """The callback for a caller that shows no progress."""

"""An event loop whose clock jumps to the next timer, so that an hour takes a second or two."""

import asyncio
import selectors


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """It hears no socket and no thread."""

    def __init__(self):
        super().__init__(_Jumping())

    def time(self):
        return self._selector.now

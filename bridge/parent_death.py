"""Sends a child process a signal when its parent dies, so that it is never left running alone."""

import ctypes
import signal
import sys

_LIBC = ctypes.CDLL(None)  # loaded now, since the call may come between fork and exec
_PR_SET_PDEATHSIG = 1


def signal_when_parent_dies(number: signal.Signals) -> None:
    """Call it in the child. It works only on Linux, and does nothing elsewhere."""
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_PDEATHSIG, number)

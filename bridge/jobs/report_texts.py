"""Makes the texts of a report fit to be sent and stored. Workers and the queue cut them alike."""

from bridge.jobs.wire import MAX_TRACEBACK

_CUT = "\n[... the middle of this traceback was cut ...]\n"


def sendable(text: str) -> str:
    """Spells out a lone surrogate, as in a file's name, which JSON and msgpack cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def cut_traceback(traceback: str) -> str:
    """Keeps its start, which has the first cause, and its end, which has the last exception."""
    text, half = sendable(traceback), (MAX_TRACEBACK - len(_CUT)) // 2
    return text if len(text) <= MAX_TRACEBACK else text[:half] + _CUT + text[-half:]

"""How a command that has child processes takes signals."""

import signal
import sys


def exit_on_signals(code: int) -> None:
    """Exits through SystemExit, so that the child processes are stopped. A hang-up counts as SIGTERM."""

    def leave(*_: object) -> None:
        ignore_signals()
        sys.exit(code)

    def terminate(*_: object) -> None:
        signal.raise_signal(signal.SIGTERM)

    for number, handler in {signal.SIGINT: leave, signal.SIGTERM: leave, signal.SIGHUP: terminate}.items():
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def ignore_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

"""The side of a process that a `Launcher` has started: it dies with its parent, and may serve forks."""

import contextlib
import fcntl
import functools
import gc
import os
import random
import select
import signal
import socket
import sys
from pathlib import Path
from socket import socket as Socket

FORKS, DOES_NOT_FORK = b"y", b"n"

_DESCRIPTORS = 3  # of each process: its link, its lifeline, and where the fork server reports on it


class ParentLink:
    """Make it before the user's module is imported, and call `fork_if_safe` afterwards."""

    def __init__(self) -> None:
        descriptors = [int(each) for each in sys.argv.pop().split(",")]
        self._own, self._requests = descriptors[:_DESCRIPTORS], descriptors[_DESCRIPTORS:]
        for each in descriptors:
            os.set_inheritable(each, False)
        self._adopt()
        # multiprocessing ends the processes that it forks with SIGTERM, at times right after the fork.
        os.register_at_fork(
            before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
            after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM]),
            after_in_child=_end_on_sigterm,
        )
        self._before_import = _not_for_forks()

    def fork_if_safe(self) -> None:
        """A fork would lack the module's threads, share its connections and repeat its random numbers."""
        if not self._requests:
            return
        with Socket(fileno=self._requests.pop()) as requests:
            safe = self._before_import is not None and self._before_import == _not_for_forks()
            requests.sendall(FORKS if safe else DOES_NOT_FORK)
            if safe:
                on_sigterm = signal.getsignal(signal.SIGTERM)  # the module may have set its own
                self._own = _serve_forks(requests, self._own)
                self._adopt()
                signal.signal(signal.SIGTERM, on_sigterm)

    @functools.cached_property
    def socket(self) -> Socket:
        """The link to the parent. No fork can follow its first use."""
        link, _, news = self._own
        for each in (news, *self._requests):
            os.close(each)
        return Socket(fileno=link)

    def _adopt(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # a service manager may send it to every process
        if sys.platform == "linux":
            # Linux kills this process group when the lifeline closes, even while the interpreter is held.
            lifeline = self._own[1]
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _not_for_forks() -> tuple[int, int, int] | None:
    """Counts threads, open files and random generators. On macOS, system libraries do not survive a fork."""
    try:
        threads, files = (list(Path("/proc/self", name).iterdir()) for name in ("task", "fd"))
    except OSError:
        return None
    generators = sum(type(each) is random.Random for each in gc.get_objects())
    return len(threads), sum(not _is_a_log(int(each.name)) for each in files), generators


def _is_a_log(descriptor: int) -> bool:
    """Processes can share a file to which they only append."""
    with contextlib.suppress(OSError):  # the listing's own descriptor is closed by now
        return bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)
    return False


def _serve_forks(requests: Socket, descriptors: list[int]) -> list[int]:
    """Returns only in each fork, with its descriptors. The first fork gets those that are given."""
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # a collection would write to every object, and so make each fork copy them
    news_by_pid: dict[int, int] = {}
    woken, waking = socket.socketpair()
    waking.setblocking(False)
    on_sigchld, wakeup = signal.signal(signal.SIGCHLD, lambda *_: None), signal.set_wakeup_fd(waking.fileno())
    while not (descriptors and _fork(descriptors, news_by_pid)):
        readable, _, _ = select.select([requests, woken], [], [])
        if woken in readable:
            woken.recv(4096)
            _report_exits(news_by_pid)
        descriptors = _next_request(requests) if requests in readable else []
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGCHLD, on_sigchld)
    woken.close()
    waking.close()
    for news in news_by_pid.values():
        os.close(news)
    return descriptors


def _fork(descriptors: list[int], news_by_pid: dict[int, int]) -> bool:
    """Returns True in the fork."""
    *others, news = descriptors
    try:
        pid = os.fork()
    except OSError:
        others.append(news)
    else:
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)  # both sides do it, so that it is done before either goes on
        if pid == 0:
            return True
        news_by_pid[pid] = news
        _tell(news, pid)
    for each in others:
        os.close(each)
    return False


def _next_request(requests: Socket) -> list[int]:
    request, descriptors = b"", list[int]()
    with contextlib.suppress(ConnectionError):
        request, descriptors, _, _ = socket.recv_fds(requests, 1, _DESCRIPTORS)
    if not request:
        os._exit(0)  # the module's `atexit` handlers are for the forks
    for each in descriptors:
        os.set_inheritable(each, False)
    return descriptors


def _report_exits(news_by_pid: dict[int, int]) -> None:
    for pid in list(news_by_pid):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            _tell(news := news_by_pid.pop(pid), os.waitstatus_to_exitcode(status))
            os.close(news)


def _tell(news: int, number: int) -> None:
    with contextlib.suppress(ConnectionError):
        os.write(news, b"%d\n" % number)


def _end_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

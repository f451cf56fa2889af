"""Carries a tick from whichever process of a Celery pool runs the drain task to the worker's main process.

Datagrams on loopback need no file, never block the task, and work for forked and spawned pools alike.
"""

import os
import secrets
import socket
from collections.abc import Iterator

_ADDRESS = "_BRIDGE_TASKS_TICKS"  # the variable by which the pool's processes find the channel


class TickChannel:
    def __init__(self) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._token = secrets.token_hex(16)  # so that no other program can lift the ceiling
        os.environ[_ADDRESS] = f"{self._socket.getsockname()[1]} {self._token}"

    def __iter__(self) -> Iterator[float]:
        """Waits for each tick, and gives the seconds until the next."""
        while True:
            token, _, seconds = self._socket.recv(100).partition(b" ")
            if secrets.compare_digest(token, self._token.encode()):
                yield float(seconds)


def send_tick(seconds: float) -> None:
    port, token = os.environ[_ADDRESS].split()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(f"{token} {seconds}".encode(), ("127.0.0.1", int(port)))

"""What the supervisor and a child process send each other over their socket. Times are monotonic."""

from typing import Any, Generic, TypeVar

from msgspec import Struct, msgpack

from bridge.worker.reports import Report, Ticket

_LENGTH_BYTES = 8


class Kind(Struct):
    """What the supervisor knows of a `@job`, whose module it never imports."""

    is_async: bool
    declared: list[str]  # the names of its options
    needs_queue: list[str]  # those of them without which it must not run


class _Message(Struct, tag=True, array_like=True):
    pass


class Run(_Message):
    jobs: list[tuple[bytes, float | None]]  # as the queue sent each, and the time by which it must start
    gone_by: float | None  # the child kills itself then, unless it has been sent a later time


class Ping(_Message):
    gone_by: float | None


class Cancel(_Message):
    ticket: Ticket
    timeout: float | None  # the job's, if that is the cause


class Answered(_Message):
    answers: list[tuple[int, bytes]]  # the number of each ask, and a `work.AskAnswer`


class Asked(_Message):
    number: int
    json: bytes  # a `work.Ask`


class Ready(_Message):
    kinds: dict[str, Kind]


class CannotStart(_Message):
    cause: str


class Ended(_Message):
    reports: list[Report]
    peak_mb: float  # the most memory that the process has held so far


class Progressed(_Message):
    entries: list[tuple[Ticket, bytes]]  # each a `work.ProgressReport`


class Located(_Message):
    """Where a job was when it timed out."""

    ticket: Ticket
    traceback: str


class Logged(_Message):
    """The timeout has been logged, sent to Sentry and traced, so a kill no longer loses it."""

    ticket: Ticket


class Pong(_Message):
    loop_blocked: bool  # since the previous ping
    on_the_loop: Ticket | None  # whose task is running at this moment


ToChild = Run | Ping | Cancel | Answered
FromChild = Ready | CannotStart | Asked | Ended | Progressed | Located | Logged | Pong
Incoming = TypeVar("Incoming", ToChild, FromChild)


def pack(message: ToChild | FromChild) -> bytes:
    body = msgpack.encode(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


class Unpacker(Generic[Incoming]):
    """Turns the bytes from a socket back into messages."""

    def __init__(self, expected: Any) -> None:
        self._decoder: msgpack.Decoder[Incoming] = msgpack.Decoder(expected)
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Incoming]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= (end := _LENGTH_BYTES + int.from_bytes(self._buffer[:_LENGTH_BYTES])):
            messages.append(self._decoder.decode(self._buffer[_LENGTH_BYTES:end]))
            del self._buffer[:end]
        return messages

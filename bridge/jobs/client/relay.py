"""Moves jobs from an outbox, which is a table in the user's own database, to the queue.

It locks nothing and keeps no cursor. Each row's key makes a second submit harmless, so a relay may die at any
step, and several may run.
"""

import secrets
import signal
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, count
from typing import Any, NamedTuple, Protocol

import structlog
from pydantic import ValidationError

from bridge.errors import BridgeError, explain
from bridge.jobs import wire
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.calls import given_fields
from bridge.jobs.client.clients import Client
from bridge.jobs.encoding import encode_ascii
from bridge.jobs.wire import JobRequest
from bridge.tracing.spans import current_context

log = structlog.get_logger()

TABLE = "sbridge_outbox"
LONGEST_ERROR = 1000
_REST_SECONDS = 0.2
_GATHER_SECONDS = 0.05  # so a trickle of rows stays within the queue's limit on calls
_RETRY_SECONDS = 1
_REFUSED_SECONDS = 60  # until the next try, since a deploy of the queue may declare its kind
_NEVER = 2**62
_made = count()  # it orders the rows of one tick of the clock


class Row(NamedTuple):
    """The table also has `error`, which is null until the queue refuses the row."""

    id: str
    request: str
    size: int
    retry_at: int = 0  # seconds since 1970


class Rows(Protocol):
    """An outbox. Each call is a transaction of its own, and raises BridgeError if the database fails."""

    def due(self, now: int, most: int) -> Sequence[tuple[str, int]]:
        """The ids and sizes of the rows whose `retry_at` has come, ordered by that and by id."""

    def requests(self, ids: Collection[str]) -> Mapping[str, str]: ...

    def settle(self, accepted: Sequence[str], refused: Mapping[str, str], retry_at: int) -> None:
        """Deletes the accepted rows, and gives each refused one its `error`.

        It names one row in each statement, or MySQL could scan, and wait for the user's open transactions.
        """


def row_for(request: JobRequest) -> Row:
    """Its id begins with the time, so that rows leave in the order in which they were made."""
    row_id = f"{time.time_ns() // 1000:014x}{next(_made) % 256:02x}{secrets.token_hex(8)}"
    fields: dict[str, Any] = {**current_context().headers(), **given_fields(request)}
    try:
        text = encode_ascii(fields | {"idempotency_key": request.idempotency_key or row_id})
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidJob(f"args: not JSON ({error})") from None
    if len(text) > wire.MAX_REQUEST_BYTES:
        raise InvalidJob(f"args: larger than {wire.MAX_REQUEST_BYTES // 2**20} MiB")
    return Row(row_id, text, len(text))


def relay_some(rows: Rows, client: Client, now: int) -> int:
    """Moves one bulk. Returns how many rows were due."""
    due = rows.due(now, wire.MAX_JOBS)
    sizes_before = accumulate((size for _, size in due), initial=0)
    ids = [
        row_id
        for (row_id, _), before in zip(due, sizes_before, strict=False)
        if before < wire.MAX_REQUEST_BYTES
    ]
    if not ids:
        return 0
    calls, refused = {}, {}
    for row_id, text in sorted(rows.requests(ids).items()):
        try:
            calls[row_id] = JobRequest.model_validate_json(text)
        except ValidationError as error:
            refused[row_id] = explain(error.errors())
    accepted = []
    for row_id, result in zip(calls, client.submit_many(calls.values()), strict=True):
        if isinstance(result, wire.AcceptedJob):
            accepted.append(row_id)
        elif result.error_code == wire.ErrorCode.IDEMPOTENCY_KEY_REUSED:
            # Its key has a job. A later try would make a second, once the queue had forgotten that.
            _settle(rows, [], {row_id: result.detail}, _NEVER)
        elif result.code != 429:  # then the queue had no time to check it
            refused[row_id] = result.detail
    _settle(rows, accepted, refused, now + _REFUSED_SECONDS)
    return len(due)


def _settle(rows: Rows, accepted: Sequence[str], refused: Mapping[str, str], retry_at: int) -> None:
    causes = {
        row_id: cause.encode("ascii", "backslashreplace").decode()[:LONGEST_ERROR]
        for row_id, cause in refused.items()
    }
    rows.settle(accepted, causes, retry_at)
    for row_id, cause in causes.items():
        log.error("row_refused", row=row_id, cause=cause)


def keep_relaying(rows: Rows, client: Client, stop: threading.Event) -> None:
    """An outage of the database or the queue is logged once, and waited out."""
    outage = None
    while not stop.is_set():
        try:
            due = relay_some(rows, client, int(time.time()))
        except BridgeError as error:
            if str(error) != outage:
                log.error("relay_delayed", cause=(outage := str(error)))
            stop.wait(_RETRY_SECONDS)
            continue
        if outage:
            log.info("relay_resumed")
        outage = None
        stop.wait(_GATHER_SECONDS if due else _REST_SECONDS)


def run_relay(rows: Rows) -> None:
    """Runs until SIGTERM or Ctrl-C, which may come at any step."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Client(patience=0) as client:
        log.info("relay_started")
        try:
            keep_relaying(rows, client, threading.Event())
        except KeyboardInterrupt:
            log.info("relay_stopped")


def database_failure(error: BaseException) -> BridgeError:
    """Only the first line is kept, since a driver's further ones may quote a row."""
    cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
    return BridgeError(f"cannot use the table {TABLE}: {cause}")

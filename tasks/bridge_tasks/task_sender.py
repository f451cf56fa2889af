"""The process that loads a user's Celery app, and sends tasks through it for `bridge.drain.target.celery`."""

import contextlib
import difflib
import json
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from celery import Celery, Task
from celery.app.utils import find_app
from kombu.exceptions import EncodeError
from opentelemetry import trace
from pydantic import ValidationError

from bridge.drain.domain.celery_protocol import FIELDS, LOADED, ONLY_THESE, OPTIONS, Answer, Call
from bridge.errors import BridgeError, explain, if_a_name
from bridge.jobs.wire import JobRequest
from bridge.processes.parent_link import ParentLink
from bridge.tracing.spans import remote
from bridge.tracing.trace_context import TraceContext

_MOST_THREADS = 1000  # the bridge limits the sends, and a thread is added only when none is idle
_KEEP_ALIVE_SECONDS = 2  # a connection that has been idle for longer may have died unnoticed
_LONGEST_CAUSE = 1000
_VISIBILITY_TIMEOUTS = {"redis": 3600, "sqs": 1800}  # kombu's defaults, in seconds


class Refusal(Exception):
    """The task could never run. The text quotes no argument's value."""


class TaskSender:
    def __init__(self, app: Celery) -> None:
        self._app = app
        # Celery's own tasks, such as `celery.chain`, would let a message run any other.
        self._tasks = {name: task for name, task in app.tasks.items() if not name.startswith("celery.")}
        self._idle: deque[tuple[Any, float]] = deque()  # producers, each with the time of its last send

    def answer(self, call: Call) -> Answer:
        try:
            if call.action == "ping":
                self._connect().connection.release()
            else:
                self._handle(call)
        except Refusal as refusal:
            return Answer(call.number, "refused", str(refusal))
        except BridgeError as error:
            return Answer(call.number, "unsent", str(error))
        except Exception as error:  # its text may quote the task
            cause = type(error.__cause__ or error).__name__
            return Answer(call.number, "unconfirmed", f"Celery's broker did not confirm the task ({cause})")
        return Answer(call.number, "ok")

    def _handle(self, call: Call) -> None:
        job = _read_job(call.job)
        if not (task := self._tasks.get(job.kind)):
            hint = "".join(
                f"; did you mean {n}?" for n in difflib.get_close_matches(job.kind, self._tasks, 1)
            )
            raise Refusal(f"kind: the Celery app has no task {job.kind!r}{hint}")
        if call.action != "find":
            _check_arguments(task, job.args)
            self._check_delay(job.delay)
        if call.action == "send":
            self._send(task, job, call)

    def _check_delay(self, delay: float) -> None:
        """Some brokers hand a task to a second worker if the first holds it past their visibility timeout."""
        if delay and (
            usual := _VISIBILITY_TIMEOUTS.get(self._app.connection_for_write().transport.driver_type)
        ):
            timeout = self._app.conf.broker_transport_options.get("visibility_timeout") or usual
            if delay >= timeout:
                raise Refusal(
                    f"delay: the task would run twice; raise the app's visibility_timeout of {timeout} s"
                )

    def _send(self, task: Task, job: JobRequest, call: Call) -> None:
        options = {
            theirs: getattr(job, ours) for ours, theirs in OPTIONS.items() if ours in job.model_fields_set
        }
        # Nobody here waits for a result, so the result backend need not be asked to announce it.
        self._app.backend.on_task_call = lambda *_: None
        # If the app traces its sends, their spans must continue the message's trace.
        parent = remote(TraceContext(call.headers.get("traceparent"), call.headers.get("tracestate")))
        with self._producer() as producer, trace.use_span(parent, record_exception=False):
            try:
                task.apply_async(
                    kwargs=job.args,
                    task_id=call.task_id,
                    headers=call.headers,
                    producer=producer,
                    retry=False,
                    **options,
                )
            except EncodeError:
                raise Refusal("args: the task's serializer cannot write them") from None

    @contextlib.contextmanager
    def _producer(self) -> Iterator[Any]:
        producer = self._idle_producer() or self._connect()
        try:
            yield producer
        except Exception:
            producer.connection.collect()
            raise
        self._idle.append((producer, time.monotonic()))

    def _idle_producer(self) -> Any:
        with contextlib.suppress(IndexError):
            while True:
                producer, used_at = self._idle.pop()
                if time.monotonic() < used_at + _KEEP_ALIVE_SECONDS:
                    return producer
                producer.connection.collect()
        return None

    def _connect(self) -> Any:
        """Without `confirm_publish`, a send to RabbitMQ would return before the broker has the task."""
        connection = self._app.connection_for_write(transport_options={"confirm_publish": True})
        try:
            connection.ensure_connection(max_retries=len(connection.alt), interval_start=0, interval_step=0)
            return self._app.amqp.Producer(connection.default_channel, auto_declare=False)
        except Exception as error:
            connection.collect()
            raise BridgeError(f"cannot connect to Celery's broker: {error}"[:_LONGEST_CAUSE]) from None


def _read_job(text: str) -> JobRequest:
    fields = json.loads(text, parse_float=_with_all_digits, object_hook=_plain_object)
    if others := [name for name, value in fields.items() if value is not None and name not in FIELDS]:
        raise Refusal(f"{if_a_name(others[0])}: {ONLY_THESE}")
    try:
        return JobRequest.model_validate(fields)
    except ValidationError as error:
        raise Refusal(explain(error.errors())) from None


def _with_all_digits(text: str) -> float | Decimal:
    return rounded if Decimal(repr(rounded := float(text))) == Decimal(text) else Decimal(text)


def _plain_object(fields: dict[str, Any]) -> dict[str, Any]:
    if fields.keys() == {"__type__", "__value__"}:
        raise Refusal("args: Celery would read an object of only __type__ and __value__ as another type")
    return fields


def _check_arguments(task: Task, args: dict[str, Any]) -> None:
    """It is the check that `apply_async` makes, whose TypeError could not be told from any other."""
    if task.typing and (check := getattr(task, "__header__", None)):
        try:
            check(**args)
        except TypeError as error:
            raise Refusal(f"args: {error}"[:_LONGEST_CAUSE]) from None


def _load(name: str) -> Celery:
    """Finds the app and its tasks as `celery -A` does."""
    sys.path.insert(0, str(Path.cwd()))
    app = find_app(name)
    if not isinstance(app, Celery):
        raise BridgeError("it is not a Celery app")
    app.set_default()
    app.loader.import_default_modules()
    app.finalize()
    if app.conf.task_always_eager or app.connection_for_write().transport.driver_type == "memory":
        raise BridgeError("it is eager, or its broker is in memory, so no worker would get its tasks")
    return app


def main() -> None:
    link, lock = ParentLink().socket, threading.Lock()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what the app prints must not spoil a command's JSON

    def reply(answer: Answer) -> None:
        answer.cause = answer.cause.encode(errors="replace").decode()
        with lock:
            link.sendall(msgspec.json.encode(answer) + b"\n")

    try:
        sender = TaskSender(_load(sys.argv[1]))
    except (Exception, SystemExit) as error:
        cause = (
            str(error)
            if isinstance(error, BridgeError)
            else traceback.format_exception_only(error)[-1].strip()
        )
        return reply(Answer(LOADED, "refused", f"cannot load {sys.argv[1]}: {cause}"[:_LONGEST_CAUSE]))
    reply(Answer(LOADED, "ok"))
    threads, decoder = ThreadPoolExecutor(_MOST_THREADS), msgspec.json.Decoder(Call)
    for line in link.makefile("rb"):
        threads.submit(lambda call: reply(sender.answer(call)), decoder.decode(line))
    os._exit(0)  # a send that hangs must not keep the process


if __name__ == "__main__":
    main()

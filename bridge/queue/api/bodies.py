"""Reads request bodies and writes replies. The busiest routes use this, so it must stay fast."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from bridge import exact_json
from bridge.jobs.wire import MAX_CONTAINERS, MAX_REQUEST_BYTES
from bridge.queue.domain import payloads
from bridge.queue.errors import ApiError
from bridge.queue.service import QueueService

T = TypeVar("T")

_SMALL_BYTES = 2**17
_HUGE_BYTES = 2**21  # such bodies take turns, since parsing one can take 25 times its size in memory
_ONE_THREAD = ThreadPoolExecutor(1, "huge-bodies")
_STEP = 10_000
_NEXT_CONTAINERS = re.compile(rb'(?:(?:[^"\[{]++|"(?:[^"\\]++|\\.)*+")*+[\[{]){%d}' % _STEP)


async def queue_of(request: Request) -> QueueService:
    queue: QueueService = request.scope["queue"]
    return queue


Service = Annotated[QueueService, Depends(queue_of)]


async def read_json(request: Request, prepare: Callable[[Any], T]) -> T:
    """Parses the body and calls `prepare` with it. For a large body that is done in a thread."""
    body = await _read_body(request)
    if len(body) <= _SMALL_BYTES:
        return prepare(payloads.parse(body))
    threads = _ONE_THREAD if len(body) > _HUGE_BYTES else None
    return await asyncio.get_running_loop().run_in_executor(threads, lambda: prepare(_parse_large(body)))


def _parse_large(body: bytes) -> Any:
    if body.count(b"[") + body.count(b"{") >= MAX_CONTAINERS and _has_too_many_containers(body):
        raise ApiError(413, f"body: holds {MAX_CONTAINERS:,} or more arrays and objects")
    return payloads.parse(body)


def _has_too_many_containers(body: bytes) -> bool:
    """Counts the brackets outside strings, in steps, so that other threads get a turn."""
    position = 0
    for _ in range(MAX_CONTAINERS // _STEP):
        if not (step := _NEXT_CONTAINERS.match(body, position)):
            return False
        position = step.end()
    return True


async def _read_body(request: Request) -> bytes:
    """Ignores the Content-Type. A body that is too large is refused before it is read to its end."""
    stated = int(request.scope["headers_by_name"].get(b"content-length", 0))
    chunks: list[bytes] = []
    size, more = 0, True
    while max(stated, size) <= MAX_REQUEST_BYTES:
        if not more:
            return b"".join(chunks)
        if (message := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        size, more = size + len(message["body"]), message.get("more_body", False)
    raise ApiError(413, f"body: larger than {MAX_REQUEST_BYTES // 2**20} MiB")


def reply(content: Any, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(exact_json.dumps(content), code, headers, "application/json")


def takes(model: type[BaseModel], *headers: str) -> dict[str, Any]:
    """For `/docs`: describes the body and headers of a route that reads them itself."""
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {
        "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}},
        "parameters": [{"name": name, "in": "header", "schema": {"type": "string"}} for name in headers],
    }

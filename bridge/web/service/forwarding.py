"""Passes the calls of the queue's views on to the queue, with the page's own token and its user's name."""

import re
from urllib.parse import quote

import httpx
from fastapi import Request, Response

from bridge import exact_json
from bridge.audit import ON_BEHALF_OF
from bridge.jobs.client.connection import QueueConnection, QueueError
from bridge.serving.errors import HttpError
from bridge.web.files import HEADERS

# Nothing else is passed on, so a token of the page cannot submit or claim jobs.
_CALLS_OF_THE_PAGE = re.compile(
    rb"GET /page/(overview|tenants|keys|recurring|(jobs|batches)(/[\w-]+)?)"
    rb"|GET /v1/jobs/[\w-]+|GET /openapi\.json"
    rb"|POST /v1/jobs/([\w-]+/)?(retry|cancel)"
    rb"|POST /v1/batches/[\w-]+/cancel"
    rb"|POST /v1/queues/(?!\.\.?/)[\w.~%!*'()-]+/(pause|resume)"
)


class QueueForwarder:
    def __init__(self, connection: QueueConnection) -> None:
        self._connection = connection
        self._http = httpx.AsyncClient(**connection.http_options())

    def takes(self, request: Request) -> bool:
        return bool(_CALLS_OF_THE_PAGE.fullmatch(b"%s %s" % (request.method.encode(), request["raw_path"])))

    async def forward(self, request: Request) -> Response:
        path, query = request["raw_path"].decode(), request.query_params.multi_items()
        user = {ON_BEHALF_OF: quote(request.scope["caller"].name, errors="replace")}
        try:
            answer = await self._http.request(
                request.method, path, params=tuple(query), content=await request.body(), headers=user
            )
            self._connection.read(answer.status_code, answer.headers, answer.content, exact_json.loads)
        except httpx.RequestError as error:
            raise HttpError(502, str(self._connection.unreachable(error))) from None
        except QueueError as error:
            # Any other status, such as a 401 about QUEUE_TOKEN, would seem to be about the browser's call.
            if error.status_code not in (404, 409, 422) or not _is_json(answer):
                raise HttpError(502, str(error)) from None
        return Response(answer.content, answer.status_code, HEADERS, "application/json")

    async def aclose(self) -> None:
        await self._http.aclose()


def _is_json(answer: httpx.Response) -> bool:
    return bool(answer.headers.get("Content-Type") == "application/json")

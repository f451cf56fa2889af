"""How workers, the client and the command line reach the queue, and read its refusals."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

import httpx
import msgspec
from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator

from bridge.entra import KeptToken, NoEntraToken, kept_token
from bridge.errors import BridgeError
from bridge.extras import require_extra
from bridge.jobs.wire import AcceptedJob, RefusedJob
from bridge.outbound import certificate_problem, is_local, new_tls_context
from bridge.settings import Settings

Reply = TypeVar("Reply")

CONNECT_SECONDS = 5
READ_SECONDS = 30
KEEP_ALIVE_SECONDS = 2  # less than the service keeps an idle connection


class QueueError(BridgeError):
    """The queue refused a call or, if `status_code` is None, could not be reached.

    `code` is the queue's stable name for the cause, such as "job_not_found".
    """

    results: Sequence[AcceptedJob | RefusedJob] = ()  # of the first calls, if `submit_many` raised it

    def __init__(
        self, text: str, status_code: int | None = None, retry_after: int = 0, code: str | None = None
    ) -> None:
        super().__init__(text)
        self.status_code = status_code
        self.retry_after = retry_after
        self.code = code

    @property
    def transient(self) -> bool:
        return self.status_code is None or self.status_code in (408, 429) or self.status_code >= 500


class QueueConnection(Settings):
    url: HttpUrl = Field(HttpUrl("http://127.0.0.1:8080"), alias="QUEUE_URL")
    """The queue's address, without `/v1`, for workers, clients, commands and the page."""
    token: SecretStr | None = Field(None, alias="QUEUE_TOKEN")
    """The token with which they call it."""
    entra_scope: str | None = Field(None, alias="QUEUE_ENTRA_SCOPE")
    """Without that token, they call it with their own Entra identity, for a scope such as
    `api://APP_ID/.default`. It needs the `entra` extra."""

    @field_validator("entra_scope")
    @classmethod
    def _is_a_scope(cls, scope: str | None) -> str | None:
        if scope:
            require_extra("entra", "azure.identity", "QUEUE_ENTRA_SCOPE")
        return scope and f"{scope.removesuffix('/.default').rstrip('/')}/.default"

    @field_validator("url")
    @classmethod
    def _is_the_queues_root(cls, url: HttpUrl) -> HttpUrl:
        if url.port == 0 or not re.fullmatch(r"[\w.-]+|\[.+\]", url.host or ""):
            raise ValueError("give one host and its port, as in http://host:8080")
        if url.query is not None or url.fragment or re.search(r"(^/v1|/v1/jobs)/?$", url.path or ""):
            raise ValueError("give the queue's address without /v1, ? or #, as in http://host:8080")
        return url

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not (token.get_secret_value().isascii() and token.get_secret_value().isprintable()):
            raise ValueError("must be printable ASCII")
        return token

    @property
    def address(self) -> str:
        """For messages: the URL without any password in it."""
        return f"{self.url.scheme}://{self.url.host}:{self.url.port}{(self.url.path or '').rstrip('/')}"

    @property
    def _entra_token(self) -> KeptToken | None:
        scope = None if self.token else self.entra_scope
        return kept_token(scope, "QUEUE_ENTRA_SCOPE", os.getpid()) if scope else None

    def headers(self) -> dict[str, str]:
        """Those of each call. Raises `QueueError` if Entra gives no token."""
        try:
            token = (
                self._entra_token.text()
                if self._entra_token
                else self.token and self.token.get_secret_value()
            )
        except NoEntraToken as error:
            raise QueueError(str(error)) from None
        return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    async def headers_async(self) -> dict[str, str]:
        may_block = self._entra_token and self._entra_token.is_due
        return await asyncio.to_thread(self.headers) if may_block else self.headers()

    def http_options(self) -> dict[str, Any]:
        url = httpx.URL(str(self.url))
        return {
            "base_url": url,
            "auth": _SignedIn(self) if self._entra_token else None,
            "headers": {} if self._entra_token else self.headers(),
            "timeout": httpx.Timeout(READ_SECONDS, connect=CONNECT_SECONDS),
            "limits": httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
            "trust_env": not is_local(url),
            "verify": url.scheme == "https" and new_tls_context(),  # plain HTTP loads no certificates
        }

    def unreachable(self, error: Exception, cause: str | None = None) -> QueueError:
        """Without a `cause` it names the error's type, because its text may quote a secret."""
        advice = certificate_problem(error) or "start `sbridge queue` or correct QUEUE_URL"
        cause = cause or type(error).__name__
        return QueueError(f"cannot reach the queue at {self.address} ({cause}); {advice}")

    def read(
        self, status: int, headers: Mapping[str, str], content: bytes, parse: Callable[[bytes], Reply]
    ) -> Reply:
        """Parses a successful reply. Raises `QueueError` for any other."""
        try:
            if httpx.codes.is_success(status):
                return parse(content)
            problem = _ErrorBody.model_validate_json(content)
        except (ValueError, msgspec.DecodeError):
            text = f"{self.address} answered {status}, but not as the queue does; check QUEUE_URL"
            raise QueueError(text, status) from None
        setting = "QUEUE_ENTRA_SCOPE and the identity's role" if self._entra_token else "QUEUE_TOKEN"
        advice = f"; check {setting}" if status in (401, 403) else ""
        wait = headers.get("Retry-After", "")
        text = f"the queue answered {status}: {problem.detail}{advice}"
        raise QueueError(text, status, int(wait) if wait.isdecimal() else 0, problem.code)


class _SignedIn(httpx.Auth):
    def __init__(self, connection: QueueConnection) -> None:
        self._connection = connection

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers.update(self._connection.headers())
        yield request

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        request.headers.update(await self._connection.headers_async())
        yield request


class _ErrorBody(BaseModel):
    """Looser than `wire.Problem`, since a gateway may answer in the queue's place."""

    detail: Any
    code: Any = None

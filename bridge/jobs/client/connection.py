"""How workers, the client and the command line reach the queue, and read its refusals."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import httpx
import msgspec
from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator

from bridge.errors import BridgeError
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
    def headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token.get_secret_value()}"
        return headers

    def http_options(self) -> dict[str, Any]:
        url = httpx.URL(str(self.url))
        return {
            "base_url": url,
            "headers": self.headers,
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
        advice = "; check QUEUE_TOKEN" if status in (401, 403) else ""
        wait = headers.get("Retry-After", "")
        text = f"the queue answered {status}: {problem.detail}{advice}"
        raise QueueError(text, status, int(wait) if wait.isdecimal() else 0, problem.code)


class _ErrorBody(BaseModel):
    """Looser than `wire.Problem`, since a gateway may answer in the queue's place."""

    detail: Any
    code: Any = None

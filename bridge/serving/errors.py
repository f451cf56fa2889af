"""The error that becomes an HTTP reply."""

from collections.abc import Mapping

from bridge.errors import BridgeError


class HttpError(BridgeError):
    """Its text is the reply's `detail`."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = dict(headers or {})


class Unauthorized(HttpError):
    def __init__(self, detail: str | None = None) -> None:
        detail = detail or "send a known token as `Authorization: Bearer`"
        super().__init__(401, detail, {"WWW-Authenticate": "Bearer"})

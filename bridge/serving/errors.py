"""The error that becomes an HTTP reply."""

from collections.abc import Mapping

from bridge.errors import BridgeError


class HttpError(BridgeError):
    """Its text is the reply's `detail`."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = dict(headers or {})

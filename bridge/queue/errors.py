"""The errors that callers are told of."""

from bridge.errors import BridgeError


class ApiError(BridgeError):
    """Becomes an HTTP error reply. Its text names the field at fault and never repeats a value."""

    def __init__(self, code: int, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.headers = headers

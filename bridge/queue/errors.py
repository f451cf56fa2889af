"""The errors that callers are told of."""

from bridge.jobs.wire import ErrorCode
from bridge.serving.errors import HttpError

# An error has the code of its status, unless it is given a more exact one.
_GENERAL_CODES = {
    401: ErrorCode.UNAUTHORIZED,
    403: ErrorCode.FORBIDDEN,
    404: ErrorCode.NO_SUCH_CALL,
    405: ErrorCode.NO_SUCH_CALL,
    413: ErrorCode.TOO_LARGE,
    429: ErrorCode.TOO_MANY_REQUESTS,
    500: ErrorCode.INTERNAL_ERROR,
    503: ErrorCode.DATABASE_UNAVAILABLE,
}


class ApiError(HttpError):
    """The queue's refusal. Its text names the field at fault and never repeats a value."""

    def __init__(
        self, status: int, detail: str, code: ErrorCode | None = None, job_id: str | None = None
    ) -> None:
        super().__init__(status, detail)
        self.error_code, self.job_id = code, job_id

    def inside(self, field: str) -> "ApiError":
        """The same refusal, of a request that holds the refused part in `field`."""
        return ApiError(self.status, f"{field}.{self}", self.error_code, self.job_id)


def problem_of(error: HttpError) -> dict[str, str]:
    """The fields of a `wire.Problem`."""
    code, job_id = (error.error_code, error.job_id) if isinstance(error, ApiError) else (None, None)
    general = _GENERAL_CODES.get(error.status, ErrorCode.INVALID_REQUEST)
    return {"detail": str(error), "code": code or general} | ({"job_id": job_id} if job_id else {})

"""A `@job` function and the options of a job, as a type checker sees them."""

from datetime import datetime
from types import CodeType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypedDict, TypeVar

from bridge.jobs.policies import Coalesce, Concurrency, RateLimit

if TYPE_CHECKING:
    from bridge.jobs.wire import JobRequest

P = ParamSpec("P")
Result = TypeVar("Result", covariant=True)

MARK = "__bridge_job__"  # the attribute in which `@job` leaves its declaration


class JobOptions(TypedDict, total=False):
    """What can be declared on `@job` or chosen at each submit."""

    queue: str
    priority: int
    delay: float
    expires: float | None
    max_attempts: int
    retry_delay: float
    max_retry_delay: float | None
    timeout: float | None
    concurrency: Concurrency | None
    coalesce: Coalesce | None
    rate_limit: RateLimit | None


class SubmitOptions(JobOptions, total=False):
    tenant: str | int | None
    run_at: datetime | None
    batch_id: str | None
    idempotency_key: str | None
    match_key_only: bool
    parent_id: str | None
    correlation_id: str | None


# To mypy, only a protocol of `__call__` alone mixes with plain functions, as in `[export, print]`.
# So the other members come from a base that it does not take for a protocol.
if TYPE_CHECKING:
    from typing import Generic as _Members
else:
    _Members = Protocol


class _JobAttributes(_Members[P]):
    __name__: str
    __qualname__: str
    __code__: CodeType
    __defaults__: tuple[Any, ...] | None

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> "JobRequest":
        """Describes a job with these arguments, to be submitted."""
        raise NotImplementedError


class JobFunction(_JobAttributes[P], Protocol[P, Result]):  # type: ignore[misc]
    """A `@job` function, as a type checker sees it."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...

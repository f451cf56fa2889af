"""What the benchmarks' workers run."""

from typing import Annotated

from pydantic import AfterValidator

from bridge import job


@job
async def noop(n: int, padding: str = "") -> None:
    pass


@job
async def validated(n: Annotated[int, AfterValidator(abs)]) -> None:
    pass

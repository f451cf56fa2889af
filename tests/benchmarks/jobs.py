"""What the benchmarks' workers run."""

from typing import Annotated

from pydantic import AfterValidator

from bridge import current_job, job


@job
async def noop(n: int, padding: str = "") -> None:
    pass


@job
def publishing(n: int) -> None:
    current_job().publish("out", {"n": n, "padding": "x" * 1000}, type="Done")


@job
async def validated(n: Annotated[int, AfterValidator(abs)]) -> None:
    pass

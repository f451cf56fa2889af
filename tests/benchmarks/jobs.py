"""What the benchmarks' workers run."""

import time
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


async def nothing() -> None:
    pass


@job
async def three_steps(n: int) -> None:
    for name in "abc":
        await current_job().step_async(name, nothing)


@job
async def waiting(name: str) -> float:
    """Gives the time at which its last run began."""
    began = time.time()
    await current_job().wait_for_async(name)
    return began

"""The whole path's jobs. Each appends its number to the file that DONE_FILE names."""

import os

from bridge import job


def note(n):
    with open(os.environ["DONE_FILE"], "a") as file:  # noqa: PTH123
        file.write(f"{n:09}\n")


@job
def plain(n: int, padding: str) -> None:
    note(n)


@job
async def awaited(n: int, padding: str) -> None:
    note(n)

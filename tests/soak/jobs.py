"""The soak's jobs. Each attempt notes when it was running, in a file that outlives its process."""

import asyncio
import json
import math
import os
import re
import signal
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from bridge import Coalesce, Concurrency, PermanentError, RateLimit, current_job, job

LIMITS = {"exclusive": 1, "shared": 3}  # by group
GROUPS = {"exclusive": "exclusive", "threaded": "exclusive", "overrunning": "exclusive", "shared": "shared"}
RATE = RateLimit(limit=15, per=1)
PUBLISHED_PER_JOB = 2
STEP = "/step"  # follows the job's id in the notes of a step
FAILING = {"doomed", "crashing", "overrunning"}
ENDLESS_NAME, RUNAWAYS = "a" * 60 + " Jr.", "runaways"  # and the file that gets a byte for each check of it

_EXCLUSIVE = Concurrency(key="{key}", limit=LIMITS["exclusive"], group="exclusive")
_STEP = 0.05


def _note(key, moment, part=""):
    running = current_job()
    note = [running.job_id + part, running.attempt, key, running.started_at.timestamp(), moment, time.time()]
    with Path(f"{os.getpid()}.attempts").open("a") as journal:
        journal.write(json.dumps(note) + "\n")


@contextmanager
def _noted(key):
    _note(key, "began")
    try:
        yield
    finally:
        _note(key, "ended")


def _steps(key, seconds):
    """An attempt that is killed notes no end, so it notes that it is alive between short sleeps."""
    count = math.ceil(seconds / _STEP)
    for number in range(count):
        if number:
            _note(key, "alive")
        yield seconds / count


def _work(key, seconds):
    with _noted(key):
        for step in _steps(key, seconds):
            time.sleep(step)


async def _await_work(key, seconds):
    with _noted(key):
        for step in _steps(key, seconds):
            await asyncio.sleep(step)


@job
def plain(request: str, key: int, seconds: float) -> None:
    _work(key, seconds)


def _only_words(name):
    if name == ENDLESS_NAME:
        with Path(RUNAWAYS).open("a") as file:
            file.write(".")
    return re.fullmatch(r"(\w+\s?)+", name)[0]


@job(tenant="{key}")
def validated(
    request: str, key: int, seconds: float, name: Annotated[str, AfterValidator(_only_words)] = ""
) -> None:
    _work(key, seconds)


@job
async def flood() -> None:
    await asyncio.sleep(0.5)


@job(concurrency=_EXCLUSIVE)
async def exclusive(request: str, key: int, seconds: float) -> None:
    await _await_work(key, seconds)


@job(concurrency=_EXCLUSIVE)
def threaded(request: str, key: int, seconds: float) -> None:
    _work(key, seconds)


@job(concurrency=Concurrency(key="{key}", limit=LIMITS["shared"]), retry_delay=0.2)
async def shared(request: str, key: int, seconds: float) -> None:
    await _await_work(key, seconds)
    if key == 0 and current_job().attempt == 1:
        raise RuntimeError("the first attempt fails")


@job(coalesce=Coalesce(key="{key}", mode="collect", debounce=0.2, max_wait=1))
async def gathered(request: str, key: int, seconds: float) -> None:
    await _await_work(key, seconds)


@job(rate_limit=RATE)
async def paced(request: str, key: int, seconds: float) -> None:
    await _await_work(key, seconds)


@job(retry_delay=0.2)
def publishing(request: str, key: int) -> None:
    running = current_job()
    with _noted(key):
        for number in range(PUBLISHED_PER_JOB):
            running.publish("published", [running.job_id, number], type="Packed")
            if key == 0 and running.attempt == 1:
                raise RuntimeError("the first attempt fails part-way")


def _reserve():
    _note(0, "began", STEP)
    return current_job().attempt


@job
async def priced(key: int) -> int:
    return 10 * key


@job
def ordering(request: str, key: int) -> list:
    """No payment is sent for the key 0. The last wait would take a payment that had counted twice."""
    running, paid = current_job(), f"paid/{request}"
    with _noted(key):
        reserved_by = running.step("reserve", _reserve)
        price = running.result_of(priced.call(key))
        signal = running.wait_for(paid, timeout=None if key else 1)
        return [reserved_by, price, signal and signal.data, bool(running.wait_for(paid, timeout=0.5))]


@job
async def doomed(request: str, key: int, seconds: float) -> None:
    with _noted(key):
        raise PermanentError("no attempt can succeed")


@job
def crashing(request: str, key: int, seconds: float) -> None:
    _work(key, seconds)
    os.kill(os.getpid(), signal.SIGKILL)


@job(concurrency=_EXCLUSIVE, timeout=0.3, max_attempts=2, retry_delay=0.2)
def overrunning(request: str, key: int, seconds: float) -> None:
    _work(key, 600)

"""What the tests' workers run. Jobs write notes to the file `trail`, and wait for the file `gate`."""

import asyncio
import ctypes
import functools
import multiprocessing
import os
import re
import resource
import signal
import subprocess
import sys
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from bridge import PermanentError, current_job, job

HOARD, IMPORTED_BY = [], os.getpid()


def note(word):
    with Path("trail").open("a") as file:
        file.write(f"{word} {current_job().job_id} {current_job().attempt} {os.getpid()} {time.time()}\n")


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)


@job
def pid():
    return os.getpid()


@job
def plain(gate="gate"):
    note("start")
    wait_for(gate)
    note("end")


@job
async def awaited(gate="gate"):
    note("start")
    try:
        while not os.path.exists(gate):  # noqa: ASYNC110, ASYNC240, PTH110
            await asyncio.sleep(0.01)
    finally:
        await asyncio.sleep(0)
        note("end")


@job
async def blocking(gate="gate"):
    async def inner():
        plain(gate)

    await asyncio.create_task(inner())


@job
async def in_thread(gate="gate"):
    await asyncio.to_thread(plain, gate)


@job
async def many_threads():
    await asyncio.gather(*(asyncio.to_thread(plain) for _ in range(40)))


@job(kind="wrapped_awaited")
@functools.wraps(awaited)
def wrapped_awaited(**args):
    return awaited(**args)


@functools.cache
def shared_task():
    return asyncio.create_task(asyncio.Event().wait())


@job
async def sharing():
    note("start")
    if current_job().attempt == 1:
        await shared_task()


@job
async def choppy():
    note("start")
    while not os.path.exists("gate"):  # noqa: ASYNC240, PTH110
        time.sleep(0.04)  # noqa: ASYNC251
        await asyncio.sleep(0)


@job
async def many_turns(turns: int):
    for _ in range(turns):
        await asyncio.sleep(0)


@job
async def with_own_timeout():
    await awaited("soon")
    if current_job().attempt == 1:
        raise TimeoutError


@job
async def swallowing():
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        return "fine"


@job
def regex(gate="."):
    note("start")
    wait_for(gate)
    re.match("(a+)+$", "a" * 60 + "b")


@job
async def async_regex():
    regex()


@job
def crash(how):
    note("start")
    wait_for("go")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if how == "segfault":
        ctypes.string_at(0)
    if how == "container":
        os.kill(int(os.environ["SUPERVISOR"]), signal.SIGKILL)
        wait_for("never")
    os._exit(0) if how == "exit" else os.kill(os.getpid(), signal.SIGKILL)


@job
def copying(asks: bool = False):
    note("start")
    while not (asks and current_job().cancelled):
        if not asks:
            current_job().report_progress(0.5)
        time.sleep(0.01)
    return "half done"


@job
def hoard(megabytes: int):
    HOARD.append(b"x" * megabytes * 2**20)
    return os.getpid()


@job
def imported_by(gate="."):
    plain(gate)
    return IMPORTED_BY


@job
def with_subprocess():
    sleeper = subprocess.Popen(["sleep", "600"])
    Path("sleeper").write_text(str(sleeper.pid))
    sleeper.wait()


@job
def with_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(time.sleep, [600])
    return "ended"


class Trip(BaseModel):
    start: date


@job
def extend(trip: Trip, nights: int = 2):
    return Trip(start=trip.start.replace(day=trip.start.day + nights))


@job
async def year(day: date):
    await asyncio.sleep(0)
    return [day.year, 10**30, current_job().job_id]


@job(kind="wrapped")
@functools.wraps(year)
def wrapped(**args):
    return year(**args)


@job
def pay(totals: list[Decimal], rate: float, other):
    return repr([totals, rate, other])


class NoSuchCustomer(PermanentError):
    pass


@job
def throw(name, text=None):
    known = {each.__name__: each for each in (ValueError, SystemExit, asyncio.CancelledError, NoSuchCustomer)}
    text = "half \ud800 \0" + "x" * 10**5 if text == "odd" else text
    raise known[name](*([] if text is None else [text]))


@job
async def async_throw(name, text=None):
    throw(name, text)


@job
async def exiting_task():
    async def leave():
        sys.exit("bye")

    await asyncio.gather(asyncio.create_task(leave()), return_exceptions=True)


@job
async def give(number: int):
    deep = functools.reduce(lambda inner, _: [inner], range(150), [])
    return [1, object(), float("nan"), "\ud800", "x" * 2**24, deep, 2][number]


@job
def collected(n):
    return [call["n"] for call in current_job().calls], current_job().batch


@job
def trunk():
    for _ in range(2):
        current_job().batch.add("branch")
    if current_job().attempt == 1:
        raise RuntimeError


@job
async def branch():
    await current_job().batch.add_async("leaf", {"day": date(2030, 1, 1)})


@job
def leaf(day: date):
    return current_job().batch.read().metadata


@job(max_attempts=1)
def stepping(steps=1, dies=False, gate=None):
    run = current_job()
    run.step("note", note, "step")
    if gate:
        note("start")
        wait_for(gate)
    total = sum(run.step("count", int, n) for n in range(steps))
    if dies and run.attempt == 1:
        os._exit(9)
    note("end")
    return total


@job
async def paying():
    run = current_job()
    await run.step_async("note", note, "step")
    return [await run.result_of_async(pid.call()) > 0, (await run.wait_for_async("paid")).data]

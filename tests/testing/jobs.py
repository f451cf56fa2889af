import asyncio
import contextlib
import threading
from contextvars import ContextVar

import httpx

from bridge import AsyncClient, Client, Coalesce, RateLimit, RetryLater, current_job, job

tenant = ContextVar("tenant", default=None)
hanging = threading.Event()


def price_of(item):
    raise KeyError(item)


@job
def add(a: int, b: int = 0):
    return a + b


@job(max_attempts=3)
def bill(item: str):
    return price_of(item)


@job
async def bill_async(item: str):
    return price_of(item)


@job
def again(seconds: float):
    raise RetryLater(seconds)


@job
def export(shop: str):
    current_job().report_progress(0.5, "half")
    current_job().submit(add.call(len(shop)))
    current_job().report_progress(1)
    if current_job().attempt < 3:
        raise ConnectionError


@job(coalesce=Coalesce(key="all", mode="replace", debounce=10))
def reindex(n: int):
    return n


@job(rate_limit=RateLimit(key="all", limit=2, per=60), queue="limited")
def limited(): ...


@job
def total():
    return sum(each.result for each in current_job().batch_results())


@job
def where():
    asyncio.run(asyncio.sleep(0))
    return threading.get_ident(), tenant.get()


@job
async def which_loop():
    await current_job().submit_async(add.call(1))
    return id(asyncio.get_running_loop())


@job
def waits_for_another():
    client = Client()
    return client.wait(client.submit(add.call(7), delay=3600).job_id, timeout=3600).result


@job
async def waits_for_several():
    client = AsyncClient()
    submitted = await client.submit_many([add.call(n) for n in range(3)])
    return [each.result for each in await asyncio.gather(*(client.wait(each.job_id) for each in submitted))]


@job
def hangs():
    with contextlib.suppress(Exception):
        hanging.set()
        threading.Event().wait()


@job
async def hangs_async():
    hanging.set()
    await asyncio.Event().wait()


@job
def waits_for_one_that_hangs():
    client = Client()
    client.wait(client.submit(hangs, timeout=600).job_id)


@job
def fetch():
    return httpx.get("http://127.0.0.1:0/price").json()

"""Example jobs."""

import asyncio
from decimal import Decimal

from pydantic import BaseModel

from bridge import Coalesce, Concurrency, current_job, job


class Order(BaseModel):
    id: int
    total: Decimal


@job
def bill(order: Order) -> str:
    return f"billed {order.total} for order {order.id}"


def reserve(order: Order) -> str:
    return f"stock for order {order.id}"


@job
def fulfil(order: Order, patience: float) -> str:
    """While it waits for the payment, it holds no worker."""
    run = current_job()
    stock = run.step("reserve", reserve, order)
    if run.wait_for(f"paid/{order.id}", timeout=patience) is None:
        return f"timed out, and gave up the {stock}"
    return f"was paid, and got the {stock}"


@job
def greet(name: str) -> str:
    return f"Hello, {name}!"


@job(concurrency=Concurrency(key="{product_id}", limit=1), coalesce=Coalesce(key="{product_id}"))
async def reindex(product_id: int) -> None:
    """However many updates arrive, a product has one run under way and one waiting."""
    await asyncio.sleep(0.3)

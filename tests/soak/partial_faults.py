"""Faults that healthy traffic must get through. Each lasts for as long as its context is open.

The limits come from the product's promises. The traffic beside them is too light to tax a machine.
"""

import asyncio
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import httpx

from tests.benchmarks import sql
from tests.soak.jobs import RUNAWAYS
from tests.soak.traffic import RUNAWAY_TENANT

_RESUME_SECONDS = 10  # docs/reference/guarantees.md: work resumes by then, even through a shut gate
_THROTTLED_SECONDS = 2  # docs/design/azure-assumptions.md: the wait before a throttled call is repeated
_RECOVERY_SECONDS = 30  # docs/reference/guarantees.md: for both halves, after their connections go silent
_RETRY_AFTER = _RESUME_SECONDS + 2  # so that a message which waits for another's Retry-After is late
_ALL_REFUSED_SECONDS = 2
_CHECK_SECONDS = 5  # docs/reference/guarantees.md: a job in a bulk POST waits for the checks of the others
_FLOOD = 5000  # jobs, which would take the workers 40 s
_FLOOD_LEFT = "SELECT count(*) FROM queue_pending WHERE turn_of = 'flooding'"
_EVERY_CALL = 10**9


class PartialFault(NamedTuple):
    name: str
    limit: float  # seconds from sending a healthy message to the start of its job
    in_force: Callable  # makes the context, plain or async
    hits: Callable[[], int]  # how many calls it has spoiled since the start of the run
    tenant: str | None = None  # whose messages it spoils


def partial_faults(system):
    proxy = system.proxies["bridge"]
    faults = [
        PartialFault(
            f"a tenant gets {status}",
            _RESUME_SECONDS,
            partial(proxy.refusing, tenant, status, retry_after),
            partial(proxy.refusals.__getitem__, tenant),
            tenant,
        )
        for tenant, status, retry_after in (("limited", 429, _RETRY_AFTER), ("broken", 500, None))
    ]
    faults.append(
        PartialFault(
            "the bus throttles",
            _ALL_REFUSED_SECONDS + _THROTTLED_SECONDS + _RESUME_SECONDS,
            partial(throttling, system.bus),
            lambda: system.bus.throttled_calls,
        )
    )
    (runaways := system.launcher.folder / RUNAWAYS).touch()
    faults += [
        PartialFault(
            "a tenant floods the queue",
            _RESUME_SECONDS,
            partial(_flooding, f"http://127.0.0.1:{system.ports[0]}"),
            lambda: sql.rows(system.queue_url, _FLOOD_LEFT)[0][0],
        ),
        PartialFault(
            "a tenant's messages make a validator run for ever",
            _RESUME_SECONDS + _CHECK_SECONDS,
            nullcontext,
            lambda: runaways.stat().st_size,
            RUNAWAY_TENANT,
        ),
    ]
    if relay := system.relay:
        silence = partial(_silence, relay)
        faults.append(
            PartialFault(
                "database connections go silent", _RECOVERY_SECONDS, silence, lambda: relay.swallowed
            )
        )
    return faults


@contextmanager
def throttling(bus):
    """At first it refuses every call. It goes on refusing sends, which may delay only the events."""
    bus.throttle_next(_EVERY_CALL)
    bus.throttle_next(_EVERY_CALL, "send")
    easing = asyncio.get_running_loop().call_later(_ALL_REFUSED_SECONDS, bus.throttle_next, 0)
    yield
    easing.cancel()
    bus.throttle_next(0)
    bus.throttle_next(0, "send")


@asynccontextmanager
async def _flooding(queue_url):
    """It goes straight to the queue, since on the bus no message passes another."""
    tenant, cursor = {"tenant": "flooding"}, None
    async with httpx.AsyncClient(base_url=queue_url, trust_env=False, timeout=_RECOVERY_SECONDS) as queue:
        for _ in range(_FLOOD // 1000):
            reply = await queue.post("/v1/jobs/bulk", json={"jobs": [tenant | {"kind": "flood"}] * 1000})
            reply.raise_for_status()
        yield
        while True:
            reply = await queue.post("/v1/jobs/cancel", json=tenant | {"cursor": cursor})
            if not (cursor := reply.json()["next_cursor"]):
                return


@contextmanager
def _silence(relay):
    relay.go_silent()
    yield

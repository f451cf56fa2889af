"""Faults that healthy traffic must get through. Each lasts for as long as its context is open.

The limits come from the product's promises. The traffic beside them is too light to tax a machine.
"""

import asyncio
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

_RESUME_SECONDS = 10  # docs/reference/guarantees.md: work resumes by then, even through a shut gate
_THROTTLED_SECONDS = 2  # docs/design/azure-assumptions.md: the wait before a throttled call is repeated
_RECOVERY_SECONDS = 30  # docs/reference/guarantees.md: for both halves, after their connections go silent
_RETRY_AFTER = _RESUME_SECONDS + 2  # so that a message which waits for another's Retry-After is late
_ALL_REFUSED_SECONDS = 2
_EVERY_CALL = 10**9


class PartialFault(NamedTuple):
    name: str
    limit: float  # seconds from sending a healthy message to the start of its job
    in_force: Callable  # makes the context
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


@contextmanager
def _silence(relay):
    relay.go_silent()
    yield

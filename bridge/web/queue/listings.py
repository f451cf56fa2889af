"""The lists of tenants, keys and recurring jobs."""

import heapq
from collections.abc import Collection
from datetime import datetime
from zoneinfo import ZoneInfo

from bridge.queue.domain.holdups import holders
from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import View
from bridge.queue.storage.sql import Sql

_MOST_HOLDERS = 3


def tenants(sql: Sql) -> View:
    """Those with the most jobs that are due and have not started."""
    found: dict[str, View] = {}
    for status in ("ready", "blocked"):
        for name, jobs, since in sql.rows(f"{status}_by_tenant"):
            tenant = found.setdefault(name, {"name": name, "ready": 0, "blocked": 0, "due_since": since})
            tenant |= {status: int(jobs), "due_since": min(since, tenant["due_since"])}
    busiest = heapq.nsmallest(
        queries.PAGE_SIZE,
        found.values(),
        key=lambda each: (-each["ready"] - each["blocked"], each["due_since"]),
    )
    return {"tenants": busiest, "tenant_count": len(found)}


def keys(sql: Sql) -> View:
    busiest = sql.dicts("busiest_slots", limit=queries.PAGE_SIZE)
    held_by = holders(sql, [key["id"] for key in busiest], _MOST_HOLDERS)
    return {"keys": [{**key, "holders": held_by[key["id"]]} for key in busiest]}


def recurring(sql: Sql, declared: Collection[str]) -> View:
    """A schedule stays stored after its job is renamed or removed, but only a declared one runs."""
    entries = [entry for entry in sql.dicts("schedules") if entry["kind"] in declared]
    for entry in entries:  # the browser may not know the zone, or may have other rules for it
        local = datetime.fromtimestamp(entry["next_at"], ZoneInfo(entry["timezone"]))
        entry["next_in_zone"] = f"{local:%Y-%m-%d %H:%M:%S}"
        if entry["timezone"].startswith(("Etc/GMT+", "Etc/GMT-")):  # these names have the opposite sign
            entry["timezone"] = f"UTC{-int(entry['timezone'].removeprefix('Etc/GMT')):+}"
    return {"recurring": entries}

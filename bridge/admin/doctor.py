"""Checks everything that the bridge depends on. It creates no job and locks no message."""

import asyncio
import os
import secrets
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import httpx

from bridge.admin.asking import ask
from bridge.admin.deployment import (
    existing_ledger,
    ledger_file,
    ledger_name,
    not_shared,
    read_deployment,
)
from bridge.admin.entity import Entity, Undescribed, describe
from bridge.admin.peeking import Peeker
from bridge.admin.times import span
from bridge.drain.bus.client import Bus, SessionMismatch
from bridge.drain.settings import BridgeSettings
from bridge.drain.verdict import Reply
from bridge.errors import BridgeError

_FEWEST_DELIVERIES = 5  # an outage costs two
_FOR_EVER_DAYS = 36500


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"
    UNKNOWN = "unknown"
    FAILED = "failed"


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    detail: str


async def examine() -> list[Check]:
    try:
        settings = BridgeSettings.load()
    except BridgeError as error:
        return [Check("settings", Result.FAILED, str(error))]
    pace = f"{settings.max_messages} messages every {settings.tick_seconds:g} s"
    pace = "with catch-up" if settings.catch_up else f"at most {pace}"
    bus, database, target = await asyncio.gather(
        _check_bus(settings), _check_database(settings), _check_target(settings)
    )
    return [Check("settings", Result.OK, f"drains {settings.scope}, {pace}"), *bus, *database, target]


async def _check_bus(settings: BridgeSettings) -> list[Check]:
    async with Bus(settings) as bus:
        try:
            async with Peeker(bus, dead_letters=True):
                pass
        except BridgeError as error:
            unasked = Check("entity", Result.UNKNOWN, "needs a connection")
            return [Check("credentials", Result.FAILED, str(error)), unasked]
        checks = [Check("credentials", Result.OK, "Listen is granted"), await _check_sessions(bus)]
        try:
            return checks + judge_entity(await describe(bus))
        except Undescribed as lack:
            detail = f"seeing whether expired messages are dropped {lack}"
            return [*checks, Check("expiry", Result.UNKNOWN, detail)]


async def _check_sessions(bus: Bus) -> Check:
    """A plain receiver is refused where sessions are required. Asking for a session would lock one."""
    entity, sessions = bus.settings.entity, bus.settings.sessions
    try:
        async with Peeker(bus):
            pass
    except BridgeError as error:
        if sessions and isinstance(error, SessionMismatch):
            return Check("entity", Result.OK, f"{entity} exists, with sessions")
        return Check("entity", Result.FAILED, str(error))
    if sessions:
        return Check("entity", Result.FAILED, f"{entity} has no sessions: unset SERVICEBUS_SESSIONS")
    return Check("entity", Result.OK, f"{entity} exists")


def judge_entity(entity: Entity) -> list[Check]:
    lives = entity.time_to_live
    when = (
        "if they have a time to live"
        if lives.days > _FOR_EVER_DAYS
        else f"after {span(lives.total_seconds())}"
    )
    checks = [Check("expiry", Result.OK, "expired messages are dead-lettered")]
    if not entity.dead_letters_on_expiry:
        fix = "turn on dead-lettering on message expiration"
        checks = [Check("expiry", Result.WARNING, f"waiting messages expire and are dropped {when}: {fix}")]
    if entity.max_delivery_count < _FEWEST_DELIVERIES:
        fix = f"an outage can cost 2, so set it to {_FEWEST_DELIVERIES} or more"
        checks.append(
            Check("deliveries", Result.WARNING, f"MaxDeliveryCount is {entity.max_delivery_count}; {fix}")
        )
    if entity.status in ("Disabled", "ReceiveDisabled"):
        checks.append(Check("entity status", Result.FAILED, f"it is {entity.status}: set it to Active"))
    return checks


async def _check_database(settings: BridgeSettings) -> list[Check]:
    name, file = ledger_name(settings), ledger_file(settings)
    if file and not _writable(file):
        return [Check("database", Result.FAILED, f"BRIDGE_DATABASE_URL: {name} cannot be written")]
    try:
        async with existing_ledger(settings) as ledger:
            deployment = await read_deployment(ledger)
    except BridgeError as error:
        return [Check("database", Result.FAILED, f"BRIDGE_DATABASE_URL: {error}")]
    database = Check("database", Result.OK, f"{name} works" if ledger else f"{name} can be made at the start")
    if hindrances := deployment.hindrances():
        return [database, Check("bridge", Result.WARNING, "; ".join(hindrances))]
    if not deployment.known:
        return [database, Check("bridge", Result.UNKNOWN, not_shared(settings))]
    return [database, Check("bridge", Result.OK, f"{len(deployment.live)} live replica(s)")]


def _writable(file: Path) -> bool:
    nearest = next(path for path in (file, *file.absolute().parents) if os.access(path, os.F_OK))
    return os.access(nearest, os.W_OK) and nearest.is_dir() == (nearest != file)


async def _check_target(settings: BridgeSettings) -> Check:
    """No POST, since a target may make a job of any body, and no GET of the URL, which some take as one."""
    url = httpx.URL(settings.target_url)
    origin = f"{url.scheme}://{url.netloc.decode()}"  # the rest may hold a key
    try:
        route, job = await asyncio.gather(
            ask(settings, "OPTIONS"), ask(settings, "GET", f"sbridge-doctor-{secrets.token_hex(8)}")
        )
    except BridgeError as error:
        return Check("target", Result.FAILED, str(error))
    result, detail = judge_target(route, job)
    return Check("target", result, f"{origin} {detail}")


def judge_target(route: Reply, job: Reply) -> tuple[Result, str]:
    """From its answers about the URL itself, and about a job that does not exist."""
    status = route.status
    if status is None:
        return Result.FAILED, f"does not answer ({route.error}): start it, or check BRIDGE_TARGET_URL"
    if route.page or job.page:
        return Result.FAILED, (
            "answers with an HTML page, as a gateway does that wants a sign-in: check BRIDGE_TARGET_URL and "
            "BRIDGE_TARGET_TOKEN, or set BRIDGE_TARGET_ACCEPT_HTML=true if the page is the target's own"
        )
    if 401 in (status, job.status):
        return Result.FAILED, "answers 401: check BRIDGE_TARGET_TOKEN"
    if status == job.status == 403:
        return Result.FAILED, "answers 403: check that it runs, BRIDGE_TARGET_TOKEN and BRIDGE_TARGET_URL"
    if 300 <= status < 400:
        return Result.FAILED, f"redirects ({status}), which is never followed: correct BRIDGE_TARGET_URL"
    if status >= 500 and status != 501:  # 501: it does not know the method
        return Result.FAILED, f"answers {status}: see its logs"
    if status == 404:
        return Result.WARNING, "answers 404, so it may be stopped or the path wrong: `sbridge burst` tells"
    return Result.OK, "answers; `sbridge burst` proves that it takes POSTs"

"""Checks everything that the bridge depends on. It creates no job and locks no message."""

import asyncio
import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import httpx

from bridge.admin import bridge_state, ledger_access
from bridge.admin.diagnosis import cause_of, diagnose
from bridge.admin.target_queries import JobAddress, call_target
from bridge.drain.bus.client import Bus, Forwarded, SessionMismatch
from bridge.drain.bus.entity_properties import EntityProperties, PropertiesUnavailable, read_entity_properties
from bridge.drain.bus.peeker import Peeker
from bridge.drain.domain.troubles import Code, Trouble, code_of
from bridge.drain.domain.verdict import Reply
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.celery import open_celery_target
from bridge.drain.target.words import own_words
from bridge.errors import BridgeError
from bridge.time_formats import format_duration
from bridge.variables import unknown_variables

_FEWEST_DELIVERIES = 5  # an outage can use up two of a message's deliveries
_FOR_EVER_DAYS = 36500

Result = Literal["ok", "warning", "unknown", "failed"]


@dataclass(frozen=True)
class Finding:
    name: str
    result: Result
    detail: str


async def run_checks(settings: BridgeSettings, routes_file: Path | None = None) -> list[Finding]:
    """`routes_file` is needed only if BRIDGE_ROUTES_FILE does not name it."""
    pace = f"{settings.max_messages} messages every {settings.tick_seconds:g} s"
    pace = "with catch-up" if settings.catch_up else f"at most {pace}"
    check_target = _check_celery if settings.celery_app else _check_target
    bus, database, target = await asyncio.gather(
        _check_bus(settings), _check_database(settings), check_target(settings)
    )
    found = [Finding("settings", "ok", f"drains {settings.scope}, {pace}")]
    if unknown := unknown_variables(routes_file):
        warnings = (f"{name} is not a setting; the nearest is {nearest}" for name, nearest in unknown.items())
        found = [Finding("settings", "warning", "; ".join([*warnings, found[0].detail]))]
    return [*found, *(replace(each, detail=settings.advice(each.detail)) for each in bus), *database, target]


async def _check_bus(settings: BridgeSettings) -> list[Finding]:
    async with Bus(settings) as bus:
        forwarding = []
        try:
            async with Peeker(bus, dead_letters=True):
                pass
        except Forwarded as error:
            effect = "`sbridge dlq` cannot read them, and those that the broker dead-letters get no event"
            forwarding = [Finding("dead letters", "warning", f"{error}; {effect}")]
        except BridgeError as error:
            unasked = Finding("entity", "unknown", "needs a connection")
            return [Finding("credentials", "failed", str(error)), unasked]
        checks = [Finding("credentials", "ok", "Listen is granted"), await _check_sessions(bus), *forwarding]
        try:
            return checks + judge_entity(await read_entity_properties(bus))
        except PropertiesUnavailable as cause:
            detail = f"seeing whether expired messages are dropped {cause}"
            return [*checks, Finding("expiry", "unknown", detail)]


async def _check_sessions(bus: Bus) -> Finding:
    """Opens a receiver without a session, and sees if it is refused. Asking for a session would lock it."""
    entity, sessions = bus.settings.entity, bus.settings.sessions
    try:
        async with Peeker(bus):
            pass
    except BridgeError as error:
        if sessions and isinstance(error, SessionMismatch):
            return Finding("entity", "ok", f"{entity} exists, with sessions")
        return Finding("entity", "failed", str(error))
    if sessions:
        return Finding("entity", "failed", f"{entity} has no sessions: unset SERVICEBUS_SESSIONS")
    return Finding("entity", "ok", f"{entity} exists")


def judge_entity(entity: EntityProperties) -> list[Finding]:
    lives = entity.time_to_live
    after = f"after {format_duration(lives.total_seconds())}"
    when = "if they have a time to live" if lives.days > _FOR_EVER_DAYS else after
    checks = [Finding("expiry", "ok", "expired messages are dead-lettered")]
    if not entity.dead_letters_on_expiry:
        fix = "turn on dead-lettering on message expiration"
        checks = [Finding("expiry", "warning", f"waiting messages expire and are dropped {when}: {fix}")]
    if entity.max_delivery_count < _FEWEST_DELIVERIES:
        fix = f"an outage can use up 2 deliveries, so set it to {_FEWEST_DELIVERIES} or more"
        detail = f"MaxDeliveryCount is {entity.max_delivery_count}; {fix}"
        checks.append(Finding("deliveries", "warning", detail))
    if entity.status in ("Disabled", "ReceiveDisabled"):
        checks.append(Finding("entity status", "failed", f"it is {entity.status}: set it to Active"))
    return checks


async def _check_database(settings: BridgeSettings) -> list[Finding]:
    name, file = ledger_access.ledger_name(settings), ledger_access.ledger_file(settings)
    if file and not _writable(file):
        return [Finding("database", "failed", f"BRIDGE_DATABASE_URL: {name} cannot be written")]
    try:
        async with ledger_access.existing_ledger(settings) as ledger:
            state = await bridge_state.read_bridge_state(ledger)
    except BridgeError as error:
        return [Finding("database", "failed", f"BRIDGE_DATABASE_URL: {error}")]
    database = Finding("database", "ok", f"{name} works" if ledger else f"{name} can be created at start")
    if causes := diagnose(state, settings):
        detail = " ".join(cause.in_full(state.now) for cause in causes)
        only_unknown = [cause.code for cause in causes] == [Code.NO_LEDGER]
        return [database, Finding("bridge", "unknown" if only_unknown else "warning", detail)]
    return [database, Finding("bridge", "ok", f"{len(state.live)} live replica(s)")]


def _writable(file: Path) -> bool:
    nearest = next(path for path in (file, *file.absolute().parents) if os.access(path, os.F_OK))
    return os.access(nearest, os.W_OK) and nearest.is_dir() == (nearest != file)


async def _check_celery(settings: BridgeSettings) -> Finding:
    async with open_celery_target(settings) as target:
        if problem := "; ".join(await target.mistakes(with_args=True)) or await target.problem_with("ping"):
            return Finding("target", "failed", problem)
    return Finding("target", "ok", f"{settings.celery_app} has the rules' tasks, and its broker answers")


async def _check_target(settings: BridgeSettings) -> Finding:
    """Sends OPTIONS to the URL and GET to an unknown job. A POST or a GET of the URL could make a job."""
    url = httpx.URL(settings.target_url)
    origin = f"{url.scheme}://{url.netloc.decode()}"  # the path and the query may hold a secret
    job = JobAddress(f"sbridge-doctor-{secrets.token_hex(8)}")
    try:
        replies = await asyncio.gather(call_target(settings, "OPTIONS"), call_target(settings, "GET", job))
    except BridgeError as error:
        return Finding("target", "failed", settings.advice(str(error)))
    if not (failure := failure_among(*replies)):
        return Finding(
            "target",
            "ok",
            f"{origin} answers; " + settings.advice("`sbridge burst` proves that it takes POSTs"),
        )
    cause, words = cause_of(Trouble(code_of(failure), failure.summary), settings), own_words(failure)
    detail = f"{origin}: {cause}" + (words and f" It says: {words}")
    if cause.code is Code.NOT_FOUND:  # some targets answer so to any method but POST
        return Finding("target", "warning", detail + settings.advice(" `sbridge burst` tries a POST."))
    return Finding("target", "failed", detail)


def failure_among(route: Reply, job: Reply) -> Reply | None:
    """`route` is the answer to OPTIONS on the URL, and `job` to a GET of a job that does not exist."""
    if (status := route.status) is None:
        return route
    for reply in (route, job):
        if reply.page or reply.status == 401:
            return reply
    is_down = status >= 500 and status != 501  # 501: it does not know the method
    return route if is_down or status == job.status == 403 or status == 404 or 300 <= status < 400 else None

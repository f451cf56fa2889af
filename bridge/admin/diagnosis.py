"""Says what holds a route's messages up, and what to do. Commands, the page and the manual all use it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from bridge.admin.bridge_state import BridgeState
from bridge.admin.ledger_access import ledger_name
from bridge.drain.domain.gate import GateState
from bridge.drain.domain.troubles import Code, Trouble
from bridge.drain.ledger.shared_state import LIVE_SECONDS
from bridge.drain.settings import BridgeSettings
from bridge.time_formats import format_duration, utc_datetime


class Advice(NamedTuple):
    title: str
    what: str  # `{}` stands for the trouble's detail
    fix: str
    slows: bool = False  # messages still move, or an operator has chosen this


# What must be mended first comes first.
RUNBOOK = {
    Code.PAUSED: Advice(
        "paused", "The route is paused.", "Resume it on the page, or with `sbridge resume`.", True
    ),
    Code.NO_LEDGER: Advice(
        "no ledger",
        "No bridge has used the ledger ({}).",
        "If a bridge runs here, its ledger was removed, so restart it. If it runs elsewhere, set "
        "BRIDGE_DATABASE_URL to its database. Otherwise start `sbridge run`.",
    ),
    Code.LEDGER_DOWN: Advice(
        "ledger down",
        "The ledger cannot be read ({}).",
        "Repair it, or correct BRIDGE_DATABASE_URL. The bridge POSTs nothing without it.",
    ),
    Code.NO_REPLICA: Advice(
        "no live replica",
        "No replica reports to the ledger.",
        "Start one with `sbridge run`. If one is running, read its log.",
    ),
    Code.NO_TICK: Advice("no tick", "The replica {} gets no ticks.", "Check Celery's beat and its broker."),
    Code.BUS_DOWN: Advice(
        "cannot receive",
        "A replica cannot receive: {}.",
        "Run `sbridge doctor`. If port 5671 is blocked, set SERVICEBUS_WEBSOCKETS=true.",
    ),
    Code.NO_ANSWER: Advice(
        "target down",
        "The target does not answer ({}).",
        "Start it, or correct BRIDGE_TARGET_URL.",
    ),
    Code.HANGS: Advice(
        "target hangs",
        "The target takes requests, but sends back {}.",
        "Read its logs, and restart it or raise BRIDGE_TARGET_TIMEOUT_SECONDS.",
    ),
    Code.BROKER_DOWN: Advice("broker down", "Celery's broker takes no tasks ({}).", "Repair it."),
    Code.NO_TOKEN: Advice(
        "no token", "The bridge has no token for the target ({}).", "Check its credentials, and their issuer."
    ),
    Code.UNAUTHORIZED: Advice(
        "token refused",
        "The target refuses the bridge's token ({}).",
        "Correct BRIDGE_TARGET_TOKEN, or the credential or the gateway's key that you use in its place.",
    ),
    Code.FORBIDDEN: Advice(
        "access denied",
        "The target denies the bridge access ({}).",
        "Check BRIDGE_TARGET_TOKEN and its rights. A stopped App Service answers so too.",
    ),
    Code.NOT_FOUND: Advice(
        "target not found",
        "Nothing is served at the target's URL ({}).",
        "Correct BRIDGE_TARGET_URL. A stopped Container App answers so too.",
    ),
    Code.REDIRECT: Advice(
        "target redirects",
        "The target redirects ({}), which the bridge never follows.",
        "Correct BRIDGE_TARGET_URL, or let the bridge through the gateway's sign-in.",
    ),
    Code.SIGN_IN_PAGE: Advice(
        "sign-in page",
        "A web page answers in the target's place ({}), probably a gateway's sign-in page.",
        "Let the bridge through the gateway. If the target itself answers so, set "
        "BRIDGE_TARGET_ACCEPT_HTML=true.",
    ),
    Code.TARGET_ERROR: Advice(
        "target failing",
        "The target fails ({}).",
        "Read its logs and repair it.",
    ),
    Code.SOME_FAIL: Advice(
        "some messages fail",
        "The target accepts other messages, but fails on some ({}).",
        "Find the cause in its logs. They are tried again until the entity's MaxDeliveryCount.",
        True,
    ),
    Code.SLOW: Advice(
        "target slow",
        "The target has not answered the latest POSTs yet.",
        "If that lasts, read its logs.",
        True,
    ),
    Code.THROTTLED: Advice(
        "throttled",
        "The target asks for fewer requests ({}).",
        "Raise its limit or let it recover. Then end the waits, as `sbridge resume` does.",
        True,
    ),
    Code.HELD_CAP: Advice(
        "held cap reached",
        "A replica holds as many throttled messages as it may, and takes no new ones.",
        "Raise the target's limit, or add replicas.",
    ),
    Code.RATE_LIMIT: Advice(
        "rate limit reached",
        "The route is at its own rate limit ({} POSTs a second).",
        "Raise BRIDGE_TARGET_RATE_LIMIT if the target can take more.",
        True,
    ),
    Code.CEILING: Advice(
        "ceiling reached",
        "The route is at its ceiling ({}).",
        "Raise SERVICEBUS_DRAIN_MAX_MESSAGES, or set SERVICEBUS_DRAIN_CATCH_UP=true.",
        True,
    ),
    Code.EVENTS: Advice(
        "events waiting",
        "Status events cannot be published ({}).",
        "Check that the response entity exists, has room and grants Send.",
        True,
    ),
}
_ONLY_WITH_A_BACKLOG = (Code.RATE_LIMIT, Code.CEILING)


@dataclass(frozen=True)
class Cause:
    code: Code
    title: str
    what: str
    fix: str
    slows: bool
    detail: str
    messages: int | None = None  # that it holds up; None if that is the whole backlog, which is not known
    at_least: bool = False
    since: datetime | None = None
    answer: str | None = None  # the target's own words

    def __str__(self) -> str:
        return f"{self.what} {self.fix}"

    def in_full(self, now: float) -> str:
        held = f"It holds {'at least ' * self.at_least}{self.messages:,} message(s)." if self.messages else ""
        since = ""
        if self.since:
            lasted = format_duration(now - self.since.timestamp())
            since = f"The trouble began {lasted} ago, at {self.since:%Y-%m-%d %H:%M:%S} UTC."
        answer = self.answer and f"The target's latest answer was {self.answer}"
        return " ".join(filter(None, [f"{self.title}:", self.what, held, since, self.fix, answer]))


def diagnose(state: BridgeState, settings: BridgeSettings) -> list[Cause]:
    """Every present cause, the gravest first."""
    answers = [replica.target_answer for replica in state.witnesses if replica.target_answer]
    causes = []
    for trouble in _merged(_troubles(state, settings)):
        answer = next((each for each in answers if each.startswith(f"{trouble.detail}: ")), None)
        causes.append(replace(cause_of(trouble, settings), answer=answer))
    return sorted(causes, key=lambda cause: list(RUNBOOK).index(cause.code))


def cause_of(trouble: Trouble, settings: BridgeSettings) -> Cause:
    code = (
        Code.BROKER_DOWN
        if trouble.code in (Code.NO_ANSWER, Code.HANGS) and settings.celery_app
        else Code(trouble.code)
    )
    title, what, fix, slows = RUNBOOK[code]
    what = what.format(settings.advice(trouble.detail))
    since = utc_datetime(trouble.since) if trouble.since else None
    return Cause(
        code, title, what, settings.advice(fix), slows, trouble.detail, trouble.messages, since=since
    )


def with_backlog(causes: Iterable[Cause], backlog: int | None, exact: bool) -> list[Cause]:
    """Gives the backlog's count to the causes that hold all of it up."""
    return [
        replace(each, messages=backlog, at_least=not exact) if each.messages is None else each
        for each in causes
        if not (backlog == 0 and each.code in _ONLY_WITH_A_BACKLOG)
    ]


def _troubles(state: BridgeState, settings: BridgeSettings) -> Iterator[Trouble]:
    if state.paused_at is not None:
        yield Trouble(Code.PAUSED, since=state.paused_at)
    if not state.known:
        yield Trouble(Code.NO_LEDGER, ledger_name(settings))
    elif not state.live:
        yield Trouble(Code.NO_REPLICA, since=state.last_seen_at)
    for replica in state.live:
        if replica.tick_at and state.now - replica.tick_at > 2 * replica.tick_seconds + LIVE_SECONDS:
            yield Trouble(Code.NO_TICK, replica.name, since=replica.tick_at)
    # What a replica that has stopped knew of an outage still holds, as it must between single ticks.
    reported = [each for replica in state.witnesses for each in replica.troubles if each.code in RUNBOOK]
    outages = [each for each in reported if each.detail == state.gate.reason]
    yield from reported if state.live else (replace(each, messages=None) for each in outages)
    if state.gate.state is GateState.SHUT and not (reported if state.live else outages):
        since = state.gate.since.timestamp() if state.gate.since else None
        yield Trouble(Code.TARGET_ERROR, state.gate.reason or "", since=since)
    if state.events and state.events.error:
        yield Trouble(Code.EVENTS, state.events.error, 0, state.now - state.events.lag_seconds)


def _merged(troubles: Iterable[Trouble]) -> Iterable[Trouble]:
    """Adds up what several replicas report."""
    merged: dict[tuple[str, str], Trouble] = {}
    for each in troubles:
        if other := merged.get((each.code, each.detail)):
            messages = (
                None if each.messages is None or other.messages is None else each.messages + other.messages
            )
            each = replace(
                each, messages=messages, since=min(filter(None, [each.since, other.since]), default=None)
            )
        merged[each.code, each.detail] = each
    return merged.values()

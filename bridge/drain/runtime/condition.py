"""What a replica tells operators of one route: its troubles, and what it has done in this minute."""

import math
from dataclasses import replace

import structlog

from bridge.drain.domain.settlement import Action
from bridge.drain.domain.troubles import Code, Trouble
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.minutes import Minute
from bridge.drain.runtime.entity_gauges import EntityGauges
from bridge.drain.runtime.route import Route
from bridge.drain.target.rate_limit import PERIOD
from bridge.drain.target.words import own_words

log = structlog.get_logger()

_CEILING_LOG_SECONDS = 300
_RAISE_THE_CEILING = "raise SERVICEBUS_DRAIN_MAX_MESSAGES or set SERVICEBUS_DRAIN_CATCH_UP=true"


class RouteCondition:
    def __init__(self, route: Route) -> None:
        self.counts = EntityGauges(route.bus)
        self._route, self._clock = route, route.intake.clock
        self._since: dict[str, float] = {}  # when each present trouble began
        self._ceiling_logged_at = -math.inf
        self._empty_at = self._clock()
        self._reported, self._totals = Minute(0), (0, 0, 0)

    def troubles(self, *, at_ceiling: bool) -> tuple[Trouble, ...]:
        route, settings, gate = self._route, self._route.settings, self._route.intake.gate
        found = route.holds.troubles()
        # An outage began once, however often the target's answer has changed since.
        keys = {each.code: "target" for each in found if each.code not in (Code.THROTTLED, Code.SOME_FAIL)}
        if route.bus.error:
            found.append(Trouble(Code.BUS_DOWN, str(route.bus.error)))
        if gate.present_failure and not (gate.is_shut or gate.failing):
            found.append(Trouble(Code.SLOW, messages=len(gate.under_way)))
            keys[Code.SLOW] = "target"
        if route.holds.throttled_at_cap:
            found.append(Trouble(Code.HELD_CAP))
        if route.intake.open and self._clock() < route.target.rate_limit.spent_at + 2 * PERIOD:
            found.append(Trouble(Code.RATE_LIMIT, str(settings.rate_limit)))
        if at_ceiling:
            found.append(
                Trouble(Code.CEILING, f"{settings.max_messages} messages every {settings.tick_seconds:g} s")
            )
            self._log_ceiling()
        names = [keys.get(each.code, each.code) for each in found]
        self._since = {name: self._since.get(name) or route.ledger.now() for name in names}
        return tuple(replace(each, since=self._since[name]) for each, name in zip(found, names, strict=True))

    def target_answer(self) -> str | None:
        failure = self._route.submitter.latest_failure
        if failure and (self._route.intake.gate.failing or self._since) and (words := own_words(*failure)):
            return f"{failure[0].summary}: {words}"
        return None

    def take_minute(self) -> Minute | None:
        """What has happened since the last call, or None if there is nothing new to say."""
        route, outcomes = self._route, self._route.submitter.outcomes
        totals = (
            outcomes[Outcome.ACCEPTED],
            outcomes[Outcome.FAILED],
            route.settler.settled[Action.DEAD_LETTER],
        )
        accepted, failed, dead = (now - before for now, before in zip(totals, self._totals, strict=True))
        level = Minute(int(route.ledger.now() // 60), 0, 0, 0, *self._backlog())
        is_new = (level, totals) != (self._reported, self._totals)
        self._reported, self._totals = level, totals
        return level._replace(accepted=accepted, failed=failed, dead_lettered=dead) if is_new else None

    def _backlog(self) -> tuple[int | None, bool]:
        """It is counted only once it has lasted, so that a route that keeps up asks the bus for nothing."""
        route = self._route
        if route.consumer.empty:
            self._empty_at = self._clock()
            return len(route.holds), True
        if self._clock() > self._empty_at + route.intake.timings.lasting_backlog:
            self.counts.ask()
        if self.counts.counted_at < self._empty_at:
            return None, False
        return self.counts.backlog.messages, self.counts.backlog.exact

    def _log_ceiling(self) -> None:
        if self._clock() > self._ceiling_logged_at + _CEILING_LOG_SECONDS:
            self._ceiling_logged_at, settings = self._clock(), self._route.settings
            ceiling = {"messages": settings.max_messages, "every_seconds": settings.tick_seconds}
            fix = settings.advice(_RAISE_THE_CEILING)
            self._route.log_context.run(log.warning, "ceiling_reached", **ceiling, fix=fix)

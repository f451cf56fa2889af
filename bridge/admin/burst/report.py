"""What a burst is expected to take, and what came of it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from bridge.admin.burst.plan import Plan
from bridge.admin.burst.tracker import ACCEPTED, DEAD_LETTERED, DEDUPED, GONE, Tracker
from bridge.admin.times import span
from bridge.drain.ledger.board import Heartbeat
from bridge.drain.settings import TickSettings


@dataclass(frozen=True)
class Forecast:
    seconds: float  # that the ceiling can add
    words: str


@dataclass
class Report:
    tag: str
    sent: int
    accepted: int | None  # None if only a ledger that is out of reach could tell these two apart
    deduped: int | None
    completed: int  # the two together
    dead_lettered: int
    missing: int
    reasons: dict[str, int]
    seconds: float | None
    rate_per_second: float | None
    p50_seconds: float | None
    p95_seconds: float | None
    ceiling_seconds: float
    removed: int = 0
    passed: bool = False
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def forecast(ceilings: Sequence[Heartbeat | TickSettings], messages: int, ahead: int) -> Forecast:
    """The worst case: the present tick's budget has just been spent."""
    if any(ceiling.catch_up for ceiling in ceilings):
        return Forecast(0, "catch-up is on, so no ceiling slows it")
    tick = max(ceiling.tick_seconds for ceiling in ceilings)
    budget = sum(ceiling.max_messages * tick / ceiling.tick_seconds for ceiling in ceilings)
    seconds = math.ceil((ahead + messages) / budget) * tick
    behind = f", behind {ahead} or more that wait" if ahead else ""
    return Forecast(
        seconds,
        f"the ceiling of {budget:.0f} messages every {tick:g} s makes it take up to {span(seconds)}{behind}",
    )


def report_on(plan: Plan, tracker: Tracker, ceiling_seconds: float) -> Report:
    kinds = Counter(fate.kind for fate in tracker.fates.values())
    latencies = sorted(max(0, fate.at - tracker.sent_at[index]) for index, fate in tracker.fates.items())
    seconds = (
        max(0.001, max(fate.at for fate in tracker.fates.values()) - tracker.sent_at[0])
        if latencies
        else None
    )
    report = Report(
        tag=plan.tag,
        sent=tracker.sent,
        accepted=None if kinds[GONE] else kinds[ACCEPTED],
        deduped=None if kinds[GONE] else kinds[DEDUPED],
        completed=kinds[ACCEPTED] + kinds[DEDUPED] + kinds[GONE],
        dead_lettered=kinds[DEAD_LETTERED],
        missing=sum(index not in tracker.fates for index in range(tracker.sent)),
        reasons=dict(Counter(letter.reason for letter in tracker.dead_letters.values())),
        seconds=seconds and round(seconds, 3),
        rate_per_second=seconds and round(len(latencies) / seconds, 1),
        p50_seconds=_percentile(latencies, 0.5),
        p95_seconds=_percentile(latencies, 0.95),
        ceiling_seconds=ceiling_seconds,
    )
    report.problems = _problems(plan, tracker, report)
    if kinds[GONE]:
        report.notes.append(
            f"{kinds[GONE]} left the bus and were not dead-lettered. Only the bridge's ledger tells whether "
            "they were accepted, deduped or, by a filter or their expiry, dropped"
        )
    return report


def _problems(plan: Plan, tracker: Tracker, report: Report) -> list[str]:
    problems = []
    if report.missing:
        problems.append(
            f"{report.missing} of {report.sent} are unaccounted for: `sbridge status` says what holds them, "
            f"and `sbridge dlq purge --id {plan.tag}` removes any that are dead-lettered later"
        )
    wrong = [
        letter
        for letter in tracker.dead_letters.values()
        if plan.expect_accepted or not letter.reason.startswith("Rejected")
    ]
    if wrong:
        first, words = wrong[0], (wrong[0].description or "")[:200]
        fix = (
            "pass a --body that the target takes"
            if first.reason.startswith("Rejected")
            else "see the runbook"
        )
        problems.append(f"{len(wrong)} were dead-lettered, as in {first.reason} ({words}): {fix}")
    if report.completed and not plan.expect_accepted:
        problems.append(
            f"{report.completed} were not rejected, so jobs may have run: "
            "pass a --body that the target rejects, or --expect accepted"
        )
    if plan.expect_accepted and not problems and report.deduped not in (None, plan.duplicates):
        problems.append(
            f"{report.deduped} were deduped, not {plan.duplicates}: "
            "is BRIDGE_CORRELATION_FROM the same here as in the bridge?"
        )
    return problems


def _percentile(ordered: list[float], share: float) -> float | None:
    return round(ordered[math.ceil(share * len(ordered)) - 1], 3) if ordered else None

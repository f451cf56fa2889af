"""The counts, speed and problems of a finished burst."""

import math
from collections import Counter
from collections.abc import Iterator

from bridge.admin.burst.tracker import ACCEPTED, DEAD_LETTERED, DEDUPED, IGNORED, LEFT_BUS, BurstTracker

_LEFT_BUS_NOTE = (
    "left the bus and were not dead-lettered. Only the bridge's ledger tells whether "
    "they were accepted, deduped, or dropped by a filter or by expiry"
)


class BurstReport:
    """Its attributes are the keys of `sbridge burst --json`."""

    def __init__(self, run: BurstTracker, ceiling_seconds: float, removed: int, errors: list[str]) -> None:
        counts = Counter(result for result, _ in run.results.values())
        latencies = sorted(max(0, at - run.sent_at[index]) for index, (_, at) in run.results.items())
        seconds = max((max(0.001, at - run.sent_at[0]) for _, at in run.results.values()), default=None)
        self.tag, self.sent = run.plan.tag, run.sent
        self.accepted, self.deduped = (None if counts[LEFT_BUS] else counts[c] for c in (ACCEPTED, DEDUPED))
        self.completed = counts[ACCEPTED] + counts[DEDUPED] + counts[IGNORED] + counts[LEFT_BUS]
        self.dead_lettered, self.removed = counts[DEAD_LETTERED], removed
        self.missing = sum(index not in run.results for index in range(run.sent))
        self.reasons = dict(Counter(message.reason for message in run.dead_letters.values()))
        self.seconds, self.ceiling_seconds = seconds and round(seconds, 3), ceiling_seconds
        self.rate_per_second = seconds and round(len(latencies) / seconds, 1)
        self.p50_seconds, self.p95_seconds = _percentile(latencies, 0.5), _percentile(latencies, 0.95)
        self.problems = [*errors, *self._problems(run)]
        self.passed = not self.problems
        self.notes = [f"{counts[LEFT_BUS]} {_LEFT_BUS_NOTE}"] if counts[LEFT_BUS] else []
        if run.plan.settings.rules and not run.plan.foreseen.postable:
            self.notes.append("no rule makes jobs of these messages, so the target was not tested")

    def _problems(self, run: BurstTracker) -> Iterator[str]:
        plan, purge = run.plan, f"`sbridge dlq purge --id {self.tag}`"
        if self.missing:
            advice = f"`sbridge status` says why, and {purge} removes any that are dead-lettered later"
            yield f"{self.missing} of {self.sent} are unaccounted for: {advice}"
        dead = run.dead_letters.values()
        expected = plan.foreseen.dead_letter_reason if plan.foreseen.problem else "Rejected"
        if wrong := [each for each in dead if plan.expect_accepted or not each.reason.startswith(expected)]:
            reason, description = wrong[0].reason, (wrong[0].description or "")[:200]
            rejected = reason.startswith("Rejected")
            fix = "use a --body that the target takes" if rejected else "`sbridge dlq list` shows them"
            yield f"{len(wrong)} were dead-lettered, as in {reason} ({description}): {fix}"
        if self.completed and not (plan.expect_accepted or plan.foreseen.ignored):
            fix = "pass a --body that the target rejects, or --expect accepted"
            yield f"{self.completed} were not rejected, so jobs may have run: {fix}"
        if plan.expect_accepted and not (self.missing or wrong or self.deduped in (None, plan.duplicates)):
            fix = "is BRIDGE_CORRELATION_FROM the same here as in the bridge?"
            yield f"{self.deduped} were deduped, not {plan.duplicates}: {fix}"
        if left := self.dead_lettered - self.removed:
            yield f"{left} were not removed: run {purge}"


def _percentile(ordered: list[float], share: float) -> float | None:
    return round(ordered[math.ceil(share * len(ordered)) - 1], 3) if ordered else None

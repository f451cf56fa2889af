"""To settle a message is to tell the broker what to do with it. This decides how, and when."""

from dataclasses import dataclass, field
from enum import StrEnum

from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings
from bridge.drain.domain.verdict import Outcome, Verdict


class Action(StrEnum):
    COMPLETE = "completed"
    DEAD_LETTER = "dead_lettered"
    ABANDON = "abandoned"
    RELEASE = "released"  # as ABANDON, but the delivery does not count


@dataclass(frozen=True, slots=True)
class Settlement:
    action: Action
    reason: str = ""
    description: str = field(default="", repr=False)


def settlement_for(verdict: Verdict, delivery_count: int) -> Settlement:
    if verdict.completes:
        return Settlement(Action.COMPLETE)
    if verdict.dead_letters:
        return Settlement(Action.DEAD_LETTER, verdict.reason, verdict.description)
    # Failures that are not the message's fault cost it one delivery in all, however many there are.
    free = verdict.outcome is Outcome.WITHHELD or (verdict.blameless and delivery_count > 0)
    return Settlement(Action.RELEASE if free else Action.ABANDON)


def back_off_seconds(verdict: Verdict, delivery_count: int, timings: Timings = DEFAULT_TIMINGS) -> float:
    """How long a failed message stays locked. Once it is handed back, the broker delivers it at once."""
    # A throttled message's delivery count does not rise, so its tries are counted instead.
    failures = verdict.past.tries if verdict.throttled else delivery_count
    return min(timings.longest_back_off, timings.first_back_off * (1 << min(failures, 10)))

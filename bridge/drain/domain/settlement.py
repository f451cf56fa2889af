"""To settle a message is to tell the broker what to do with it. This decides how, and when."""

from dataclasses import dataclass, field
from enum import StrEnum

from bridge.drain.domain.timings import Timings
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


_COMPLETE = Settlement(Action.COMPLETE)


def settlement_for(verdict: Verdict, delivery_count: int) -> Settlement:
    if verdict.completes:
        return _COMPLETE
    if verdict.dead_letters:
        return Settlement(Action.DEAD_LETTER, verdict.reason, verdict.description)
    # Failures that are not the message's fault cost it one delivery in all, however many there are.
    free = verdict.outcome is Outcome.WITHHELD or (verdict.blameless and delivery_count > 0)
    return Settlement(Action.RELEASE if free else Action.ABANDON)


def is_held(verdict: Verdict, delivery_count: int) -> bool:
    """A message that was not POSTed is released, but only on its first delivery, in case releases count."""
    if verdict.outcome is Outcome.WITHHELD:
        return verdict.throttled or delivery_count > 0
    return verdict.outcome is Outcome.FAILED


def back_off_seconds(verdict: Verdict, delivery_count: int, timings: Timings) -> float:
    """How long a message is held before its retry. The nine waits between ten deliveries make an hour."""
    if verdict.outcome is Outcome.WITHHELD:
        return verdict.retry_after or 0
    if verdict.throttled:  # its delivery count does not rise, so its tries are counted instead
        doubled = timings.first_back_off * (1 << min(verdict.past.tries, 10))
        return max(verdict.retry_after or 0, min(doubled, timings.longest_throttled_back_off))
    doublings = delivery_count + max(0, delivery_count - 3)  # 1, 2, 4, 8, 32, 128, 512 and so on
    return min(timings.longest_back_off, timings.first_back_off * (1 << min(doublings, 20)))

"""A message that failed is *held*: it keeps its lock until its retry. This decides when that is.

A retry needs three things, in this order: proof that the target works, the end of the back-off, and a retry
slot. The broker puts a message that is handed back ahead of all new ones, so handing back only a few at a
time is the only way to keep retries from crowding out new messages.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Budget, RetrySlots
from bridge.drain.domain.settlement import Action, back_off_seconds, settlement_for
from bridge.drain.domain.troubles import Code, Trouble, code_of
from bridge.drain.domain.verdict import Outcome, Verdict

MOST_MESSAGES = 12_000
MOST_SESSIONS = 500  # each has a link on one connection, and a lock that takes a call to renew
_CROWDED = 5 / 6  # of the cap. Making room starts before the cap, so that new messages need not stop
_GOLDEN_RATIO = 1.618034  # its multiples have evenly spread fractions


@dataclass(eq=False, slots=True)
class Hold:
    number: int  # the message's sequence number
    verdict: Verdict
    deliveries: int
    on_turn: Callable[[], object]
    excusable: bool = True  # false after an excused failure, or a bad message in thin traffic would never go
    locked: bool = True  # false if the message was only peeked
    excused: bool = False  # an outage may have caused the failure
    since: float = 0

    @property
    def abandons(self) -> bool:
        """Otherwise the retry is made from a peek, which costs no delivery on any broker."""
        counts = settlement_for(self.verdict, self.deliveries).action is Action.ABANDON
        return self.locked and counts and not (self.excused and self.deliveries)


class Holds:
    """One replica's held messages. Each gets its turn once, through `on_turn`."""

    def __init__(self, intake: Intake, budget: Budget, slots: RetrySlots, most: int) -> None:
        self.slots, self.most = slots, most
        self._intake, self._gate, self._budget = intake, intake.gate, budget
        self._held: dict[int, Hold] = {}  # the queues below may also have holds that have had their turn
        self._retried: dict[int, Hold] = {}  # those that have had their turn, until their retry ends
        self._unproven: deque[Hold] = deque()
        # Heaps by the end of the back-off: one of requests that timed out, and one of the others.
        self._backing_off: dict[bool, list[tuple[float, int, Hold]]] = {True: [], False: []}
        self._order = itertools.count()
        self._resumed_at = intake.resumed_at

    def __len__(self) -> int:
        return len(self._held)

    @property
    def throttled_at_cap(self) -> bool:
        """The cap is reached, and mostly by messages that cannot be retried sooner."""
        at_cap = len(self) + 2 * self.slots.size >= self.most  # those that are being retried will be back
        return at_cap and 2 * sum(hold.verdict.throttled for hold in self._held.values()) > len(self)

    def troubles(self) -> list[Trouble]:
        """Why messages are held. During an outage they wait for its end, whatever their answers were."""
        gate, counts = self._gate, Counter[tuple[Code, str]]()
        outage = gate.present_failure if gate.is_shut else None
        for hold in (self._retried | self._held).values():
            failure = hold.verdict if hold.verdict.retry_after else outage or hold.verdict
            if failure.reason:
                others_pass = not gate.is_shut and (failure.past.outlived or gate.proven_since(hold.since))
                code = Code.SOME_FAIL if others_pass else code_of(failure)
                counts[Code.THROTTLED if failure.throttled else code, failure.reason] += 1
        found = {key: Trouble(*key, count) for key, count in counts.items()}
        if outage and ((key := (code_of(outage), outage.reason)) not in found or not self._intake.receiving):
            found[key] = Trouble(*key)
        return list(found.values())

    def add(self, hold: Hold) -> None:
        if earlier := self._held.get(hold.number):  # its lock was lost
            self._give_turn(earlier)
        hold.since, self._held[hold.number] = self._intake.clock(), hold
        if hold.verdict.outcome is Outcome.FAILED:
            self._unproven.append(hold)
        else:
            self._back_off(hold)

    def review(self) -> None:
        """Gives their turn to the holds that may have it."""
        intake = self._intake
        self._retried = {number: hold for number, hold in self._retried.items() if number in self.slots}
        while self._unproven and self._gate.proven_since(self._unproven[0].since):
            hold = self._unproven.popleft()
            hold.excused = hold.excusable and self._gate.opened_at >= hold.since
            self._back_off(hold)
        if self._resumed_at != intake.resumed_at:
            self._resumed_at = intake.resumed_at
            for hold in self._held.values():
                if hold.verdict.throttled:
                    self._schedule(hold, hold.since)
        if intake.stopping:
            self._hand_back_all()
        elif intake.open:
            self._start_retries()
        elif intake.probing and not intake.receiving:
            self._abandon_first_failures()

    def _back_off(self, hold: Hold) -> None:
        timings = self._intake.timings
        wait = back_off_seconds(hold.verdict, hold.deliveries, timings)
        crowded = len(self) >= _CROWDED * self.most  # acceptance or the dead-letter queue must make room
        if hold.verdict.throttled:  # or those that a limiter refused together would always return together
            wait = max(hold.verdict.retry_after or 0, wait * (1 - next(self._order) * _GOLDEN_RATIO % 1 / 2))
        elif crowded or not hold.abandons:
            wait = min(wait, timings.first_back_off)
        self._schedule(hold, hold.since + wait)

    def _schedule(self, hold: Hold, due_at: float) -> None:
        heappush(self._backing_off[hold.verdict.timed_out], (due_at, next(self._order), hold))

    def _start_retries(self) -> None:
        now = self._intake.clock()
        while self._budget.allows_retry():
            heaps = [
                heap
                for hanging, heap in self._backing_off.items()
                if heap and heap[0][0] <= now and self.slots.has_room(hanging=hanging)
            ]
            if not heaps:
                return
            *_, hold = heappop(min(heaps, key=lambda heap: heap[0]))
            if self._give_turn(hold):
                self._retried[hold.number] = hold
                self._budget.count_retry()
                self.slots.reserve(hold.number, hanging=hold.verdict.timed_out)

    def _abandon_first_failures(self) -> None:
        """This replica will not receive them again during the outage, so each is abandoned only once."""
        for hold in self._unproven:
            if not (hold.deliveries or hold.verdict.retry_after) and hold.locked:
                self._give_turn(hold)

    def _hand_back_all(self) -> None:
        while self._unproven:
            hold = self._unproven.popleft()
            hold.excused = hold.excusable
        for number in sorted(self._held):
            self._give_turn(self._held[number])

    def _give_turn(self, hold: Hold) -> bool:
        """False if it has had its turn."""
        if self._held.get(hold.number) is not hold:
            return False
        del self._held[hold.number]
        hold.on_turn()
        return True

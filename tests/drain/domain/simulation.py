"""Replicas made of the real decision code, with a broker, a ledger and a target on a virtual clock.

It stands in for the I/O of `bridge/drain/pipeline`, and makes the same calls in the same order.
"""

import itertools
import random
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import heappop, heappush

from bridge.drain.domain.correlation import CorrelationRow, CorrelationState, known_verdict
from bridge.drain.domain.gate_sync import SharedState
from bridge.drain.domain.holds import MOST_MESSAGES, Hold, Holds
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Budget, RetrySlots, Window
from bridge.drain.domain.request import Request
from bridge.drain.domain.settlement import Action, is_held, settlement_for
from bridge.drain.domain.timings import DEFAULT_TIMINGS as TIMINGS
from bridge.drain.domain.verdict import IN_FLIGHT, WITHHELD, EarlierPosts, Reply, judge

CONCURRENCY, TICK, TIMEOUT, MAX_DELIVERIES = 16, 30, 90, 10
ACCEPT, REJECT, FAIL = Reply(202), Reply(422), Reply(500)
HANG = Reply(None, error="no answer", timed_out=True)


@dataclass(eq=False)
class Message:
    number: int
    tenant: str
    sent_at: float
    deliveries: int = 0
    posts: list = field(default_factory=list)  # the time and the reply of each
    accepted_at: float | None = None
    dead_at: float | None = None
    row: CorrelationRow | None = None

    def __post_init__(self):
        self.request = Request(str(self.number), "", None, 0, self.number)


class World:
    """`answer` maps a message and the time to a Reply. Without a `ceiling`, replicas catch up."""

    def __init__(self, seed, answer, *, replicas=1, ceiling=None, count_releases=False, cap=MOST_MESSAGES):
        self.random, self.answer, self.now = random.Random(seed), answer, 0.0
        self.ceiling, self.count_releases, self.cap = ceiling, count_releases, cap
        self.messages, self.on_bus, self.ready = [], {}, []
        self.shared, self.accepted_at = SharedState(), -1
        self._events, self._order = [], itertools.count()
        self.replicas = [Replica(self) for _ in range(replicas)]

    def after(self, seconds, action):
        heappush(self._events, (self.now + seconds, next(self._order), action))

    def run(self, until):
        while self._events[0][0] <= until:
            self.now, _, action = heappop(self._events)
            action()
        self.now = until

    def send(self, tenant, count=1):
        for _ in range(count):
            self.messages.append(message := Message(len(self.messages), tenant, self.now))
            self.on_bus[message.number] = message
            self._offer(message)

    def traffic(self, per_second, until, **shares):
        at = 0
        while (at := at + self.random.expovariate(per_second)) < until - self.now:
            self.after(at, partial(self.send, *self.random.choices(list(shares), list(shares.values()))))

    def restart(self, index):
        old, self.replicas[index] = self.replicas[index], Replica(self)
        old.intake.stop()

    def of(self, tenant):
        return [message for message in self.messages if message.tenant == tenant]

    def settle(self, message, action):
        handed_back = action in (Action.ABANDON, Action.RELEASE)
        message.deliveries += action is Action.ABANDON or (handed_back and self.count_releases)
        if handed_back and message.deliveries < MAX_DELIVERIES:
            self._offer(message)
        else:
            message.dead_at = None if action is Action.COMPLETE else self.now
            del self.on_bus[message.number]

    def _offer(self, message):
        heappush(self.ready, message.number)
        for replica in self.random.sample(self.replicas, len(self.replicas)):
            replica.wake()


class Replica:
    def __init__(self, world):
        self.world, clock = world, lambda: world.now
        self.intake = Intake(Window(CONCURRENCY), TIMINGS, clock, self.wake)
        self.gate, self.budget = self.intake.gate, Budget(self.wake, clock)
        self.slots = RetrySlots(CONCURRENCY, TIMINGS.return_wait, clock)
        self.holds = Holds(self.intake, self.budget, self.slots, world.cap)
        self.locked = self.in_window = self.posting = 0
        self.most_locked = self.most_retries = self.retries = 0
        self._queued, self._awake, self._probe_at, self._probe_wait = [], False, None, 0
        world.after(0, self._sync)
        world.after(0, self._tick)

    def wake(self):
        if not self._awake:
            self._awake = True
            self.world.after(0.002, self._work)

    def _tick(self):
        self.budget.grant(self.world.ceiling or 50, lasts=TICK, refill=not self.world.ceiling)
        self.world.after(TICK, self._tick)

    def _sync(self):
        world, intake = self.world, self.intake
        intake.review()
        if (update := intake.unwritten) and world.shared.state in update.replaces:
            world.shared = replace(world.shared, state=update.state, reason=update.reason)
        intake.unwritten = None
        intake.sync(world.shared)
        self._probe()
        if self.holds or self.slots.promised:
            self._work()
        if not intake.stopping:
            world.after(TIMINGS.sync_interval, self._sync)

    def _wanted(self):
        room = min(self.intake.window.size - self.in_window, self.world.cap - self.locked, self.budget.left)
        return self.intake.receiving and room > 0

    def _work(self):
        self._awake = False
        self.holds.review(asking=self._wanted())
        while self.world.ready and self._wanted():
            message = self.world.on_bus[heappop(self.world.ready)]
            self.locked, self.in_window = self.locked + 1, self.in_window + 1
            self.most_locked = max(self.most_locked, self.locked)
            self.slots.arrived(message.number, redelivered=message.deliveries > 0)
            self.budget.spend()
            self._submit(message, partial(self._received, message))

    def _received(self, message, verdict):
        self.in_window -= 1
        if not is_held(verdict, 1) or (message.deliveries and not self.gate.is_shut):
            self.intake.window.widen()
        self._decided(message, False, verdict)

    def _decided(self, message, excused, verdict):
        self.slots.end(message.number)
        self.wake()
        if not is_held(verdict, message.deliveries):
            self._settle(message, settlement_for(verdict, message.deliveries).action)
            return
        on_turn = partial(self.world.after, 0.002, lambda: self._turn(message, hold))
        self.holds.add(hold := Hold(message.number, verdict, message.deliveries, on_turn, not excused))

    def _turn(self, message, hold):
        if hold.abandons or self.intake.stopping:
            self._settle(message, Action.ABANDON if hold.abandons else Action.RELEASE)
            return
        self.slots.start(message.number)
        self.budget.spend()
        self._submit(message, partial(self._decided, message, hold.excused))

    def _settle(self, message, action):
        self.locked -= 1
        self.world.settle(message, action)
        self.slots.handed_back(message.number)

    def _probe(self):
        world = self.world
        if not self.intake.probing:
            self._probe_at = None
            return
        if self._probe_at is None:
            self._probe_at, self._probe_wait = world.now + TIMINGS.gate_spread, TIMINGS.first_probe_wait
        crowding = self.intake.receiving and not self.slots.free
        if world.now < self._probe_at or self.posting >= CONCURRENCY or crowding:
            return
        self._probe_at = world.now + self._probe_wait
        self._probe_wait = min(2 * self._probe_wait, TIMINGS.longest_probe_wait)
        newest = itertools.islice(reversed(world.on_bus.values()), 250)
        useful = [m for m in newest if not m.row or m.row.state not in ("accepted", "rejected")]
        if allowed := [m for m in useful if not self._known(m)]:
            message = min(allowed, key=lambda m: len(m.posts))
            self.slots.start(-1 - message.number)
            self._submit(message, lambda _: self.slots.end(-1 - message.number), probe=True)
        elif not useful:
            self.gate.reopen()

    def _known(self, message):
        return message.row and known_verdict(message.row, message.request, self.world.now)

    def _submit(self, message, then, probe=False):
        again = partial(self._submit, message, then, probe)
        verdict = self._known(message) if self.intake.lets_post(probe=probe) else WITHHELD
        if verdict is IN_FLIGHT:
            self.world.after(1, again)
        elif verdict:
            self.world.after(0.002, partial(then, verdict))
        elif self.posting >= CONCURRENCY:
            self._queued.append(again)
        else:
            self._post(message, then)

    def _post(self, message, then):
        world, row = self.world, message.row
        past = EarlierPosts(True, row.tries, 0, world.accepted_at > row.updated_at) if row else EarlierPosts()
        reply = world.answer(message, world.now)
        message.posts.append((world.now, reply))
        self._record(message, CorrelationState.CLAIMED, TIMEOUT + 1)
        self.posting, self.retries = self.posting + 1, self.retries + bool(row)
        self.most_retries = max(self.most_retries, self.retries)
        self.gate.post_started(message.request.id)
        seconds = TIMEOUT if reply is HANG else world.random.uniform(0.02, 0.1 if reply is ACCEPT else 0.03)
        world.after(seconds, partial(self._answered, message, judge(reply, past, [429]), not row, then))

    def _answered(self, message, verdict, first_try, then):
        self.posting, self.retries = self.posting - 1, self.retries - (not first_try)
        self.gate.post_ended(message.request.id, verdict, first_try=first_try)
        state = verdict.outcome if verdict.from_target else "unknown"
        self._record(message, CorrelationState(state), verdict.retry_after or 0)
        if verdict.completes:
            message.accepted_at = self.world.accepted_at = self.world.now
        then(verdict)
        while self._queued and self.posting < CONCURRENCY:
            self._queued.pop(0)()

    def _record(self, message, state, lease):
        now, order, tries = self.world.now, message.request.order, len(message.posts)
        message.row = CorrelationRow(state, "", "", "", now + lease, order, tries, 0, None, None, now)

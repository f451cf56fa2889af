"""One soak on one kind of database: traffic under faults, time to heal, and the audit."""

import asyncio
import gc
import math
import shutil
import sqlite3
import tempfile
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from random import Random

import psycopg

from tests.benchmarks import sql
from tests.soak import evidence, traffic
from tests.soak.audit import audit
from tests.soak.faults import Faults
from tests.soak.meters import Meters
from tests.soak.partial_faults import partial_faults
from tests.soak.system import EVENTS, running

_STUCK_SECONDS = 120  # well over the back-off after any of a message's first five deliveries
_PROGRESS_SECONDS = 10
_MOST_BACKLOG = 20_000  # before a burst, so that faults keep step with the work and the bus stays small
_SENT_AT_ONCE = 500  # the proxies share this thread
_STEADY_PER_SECOND = 30
_SHOWN = 5  # problems of one check


class Soak:
    def __init__(self, database, options):
        self._database, self._options = database, options
        self._began = time.monotonic()
        self._sent = []
        self._backlog = {}  # as last read

    async def passes(self):
        options, folder = self._options, Path(tempfile.mkdtemp(prefix=f"sbridge-soak-{self._database}-"))
        planned = await asyncio.to_thread(traffic.plan, options.messages, Random(options.seed), options.hard)
        gc.freeze()  # or each full collection would stop the bus and the proxies for as long as it reads them
        async with running(
            self._database, folder, Random(options.seed), break_dedupe=options.break_dedupe
        ) as system:
            meters = Meters(system)
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(self._watch(system, meters))
                episodes = [
                    await self._send_through(system, fault, f"p{number}-")
                    for number, fault in enumerate(partial_faults(system))
                ]
                if options.messages > options.hard:
                    await system.gear_up()
                await self._send_under_faults(system, planned)
                await self._heal(system)
                watching.cancel()
            for replica in system.everyone:
                replica.kill()
            self._say("auditing")
            found = await asyncio.to_thread(evidence.gather, system, episodes)
            largest_outbox = await asyncio.to_thread(sql.largest_outbox, system.ledger_url)
        verdicts = audit(self._sent, found) | {
            "no process exited by itself": [
                text for replica in system.earlier + system.everyone for text in replica.exits
            ],
            "the queue never answered 500": [
                f"{count} times to {role}s"
                for role, proxy in system.proxies.items()
                if (count := proxy.statuses[500])
            ],
        }
        for line in (*meters.lines(), f"largest outbox: {largest_outbox:,} events"):
            self._say(line)
        self._summarize(system, found, verdicts)
        if any(verdicts.values()):
            self._say(f"FAILED with --seed {options.seed}; the logs are in {folder}")
            return False
        shutil.rmtree(folder)
        return True

    async def _watch(self, system, meters):
        said_at = time.monotonic()
        while True:
            await asyncio.to_thread(meters.sample)
            await asyncio.to_thread(system.collect_events)
            # The database may be under a fault, or not have its tables yet.
            with suppress(psycopg.OperationalError, psycopg.errors.UndefinedTable, sqlite3.OperationalError):
                self._backlog = await asyncio.to_thread(evidence.backlog, system)
            if time.monotonic() > said_at + _PROGRESS_SECONDS:
                said_at = time.monotonic()
                self._say(f"{len(self._sent):,} sent; waiting: {_listed(self._backlog) or 'nothing'}")
            await asyncio.sleep(1)

    def _send(self, system, messages):
        self._sent += messages
        system.send(messages)

    async def _send_through(self, system, fault, prefix):
        """The fault lasts until every healthy message has started its job or is late."""
        sent_at, starts, hits_before = {}, {}, fault.hits()
        async with AsyncExitStack() as stack:
            if isinstance(context := fault.in_force(), AbstractAsyncContextManager):
                await stack.enter_async_context(context)
            else:
                stack.enter_context(context)
            for message in traffic.steady(prefix, fault.tenant, Random(f"{self._options.seed} {prefix}")):
                if message.tenant != fault.tenant:
                    sent_at[message.request] = time.time()
                self._send(system, [message])
                await asyncio.sleep(1 / _STEADY_PER_SECOND)
            deadline = time.time() + fault.limit
            while sent_at.keys() - starts and time.time() < deadline:
                await asyncio.sleep(0.25)
                jobs = await asyncio.to_thread(evidence.read_jobs, system)
                starts = evidence.first_starts(jobs, evidence.read_attempts(system))
            hits, ended_at = fault.hits() - hits_before, time.time()
        longest = max(starts.get(request, ended_at) - at for request, at in sent_at.items())
        self._say(
            f"{fault.name}: {hits} calls spoiled; longest healthy wait {longest:.1f} s of {fault.limit} s"
        )
        return evidence.Episode(fault.name, fault.limit, hits, sent_at, ended_at)

    async def _send_under_faults(self, system, sent):
        """Messages come in bursts, and each fault strikes while the bridge is part-way through one."""
        random = Random(self._options.seed)
        faults = Faults(system, random)
        schedule = [fault for _ in range(self._options.rounds) for fault in faults.one_of_each()]
        async with asyncio.TaskGroup() as under_way:
            for number, (name, fault) in enumerate(schedule):
                if not await self._wait_until_at_most(system, _MOST_BACKLOG):
                    break
                burst = sent[len(sent) * number // len(schedule) : len(sent) * (number + 1) // len(schedule)]
                part_way = system.bus_count("completed") + random.uniform(0.2, 0.7) * len(burst)
                for start in range(0, len(burst), _SENT_AT_ONCE):
                    self._send(system, burst[start : start + _SENT_AT_ONCE])
                    await asyncio.sleep(0.01)
                deadline = time.monotonic() + self._options.longest_gap
                while system.bus_count("completed") < part_way and time.monotonic() < deadline:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                self._say(name)
                under_way.create_task(fault())
                await asyncio.sleep(random.uniform(0, self._options.longest_gap / 3))

    async def _heal(self, system):
        while await self._wait_until_at_most(system, 0):
            # The last reading may be from before the last burst.
            self._backlog = await asyncio.to_thread(evidence.backlog, system)
            if not self._backlog:
                return

    async def _wait_until_at_most(self, system, most):
        """Waits for as long as work moves, so that a slow machine is not taken for a stuck system."""
        least, moved_at = (math.inf,), 0
        while not system.has_lost_a_process:
            now, left = time.monotonic(), sum(self._backlog.values())
            if left <= most:
                return True
            if (remaining := (self._backlog.get("messages on the bus", 0), left)) < least:
                least, moved_at = remaining, now
            if now > moved_at + _STUCK_SECONDS:
                break
            await asyncio.sleep(0.25)
        return False

    def _summarize(self, system, found, verdicts):
        counts = {
            "messages": len(self._sent),
            "deliveries": system.bus_count("deliveries"),
            "dead letters": len(found.dead_letters),
            "jobs": len(found.jobs),
            "attempts": len(found.attempts),
            "lapsed leases": len(found.lapses),
            "events": system.bus.counts(EVENTS).deliveries,
            "published messages": len(found.published),
            "throttled calls": system.bus.throttled_calls,
            "submits refused": system.proxies["bridge"].refusals.total(),
            **{f"replies to {role}s dropped": proxy.dropped for role, proxy in system.proxies.items()},
        }
        self._say(_listed(counts))
        for promise, problems in verdicts.items():
            self._say(f"BROKEN {len(problems)} times: {promise}" if problems else f"holds: {promise}")
            for problem in problems[:_SHOWN]:
                self._say(f"    {problem}")

    def _say(self, text):
        print(f"{self._database:10} {time.monotonic() - self._began:5.1f} s  {text}", flush=True)


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())

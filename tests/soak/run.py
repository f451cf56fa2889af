"""One soak on one kind of database: traffic under faults, time to heal, and the audit."""

import asyncio
import math
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

from tests.soak import evidence, traffic
from tests.soak.audit import audit
from tests.soak.faults import Faults
from tests.soak.partial_faults import partial_faults
from tests.soak.system import running

_STUCK_SECONDS = 120  # well over the back-off after any of a message's first five deliveries
_PROGRESS_SECONDS = 10
_STEADY_PER_SECOND = 30
_SHOWN = 5  # problems of one check


class Soak:
    def __init__(self, database, options):
        self._database, self._options = database, options
        self._began = time.monotonic()
        self._sent = []

    async def passes(self):
        options, folder = self._options, Path(tempfile.mkdtemp(prefix=f"sbridge-soak-{self._database}-"))
        async with running(
            self._database, folder, Random(options.seed), break_dedupe=options.break_dedupe
        ) as system:
            episodes = [
                await self._send_through(system, fault, f"p{number}-")
                for number, fault in enumerate(partial_faults(system))
            ]
            await self._send_under_faults(system, traffic.plan(options.messages, Random(options.seed)))
            await self._heal(system)
            for replica in system.everyone:
                replica.kill()
            found = await asyncio.to_thread(evidence.gather, system, episodes)
        verdicts = audit(self._sent, found) | {
            "no process exited by itself": [text for replica in system.everyone for text in replica.exits],
            "the queue never answered 500": [
                f"{count} times to {role}s"
                for role, proxy in system.proxies.items()
                if (count := proxy.statuses[500])
            ],
        }
        self._summarize(system, found, verdicts)
        if any(verdicts.values()):
            self._say(f"FAILED with --seed {options.seed}; the logs are in {folder}")
            return False
        shutil.rmtree(folder)
        return True

    def _send(self, system, messages):
        self._sent += messages
        system.send(messages)

    async def _send_through(self, system, fault, prefix):
        """The fault lasts until every healthy message has started its job or is late."""
        sent_at, starts, hits_before = {}, {}, fault.hits()
        with fault.in_force():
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
                if system.has_lost_a_process:
                    break
                burst = sent[len(sent) * number // len(schedule) : len(sent) * (number + 1) // len(schedule)]
                part_way = system.bus_count("completed") + random.uniform(0.2, 0.7) * len(burst)
                self._send(system, burst)
                deadline = time.monotonic() + self._options.longest_gap
                while system.bus_count("completed") < part_way and time.monotonic() < deadline:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                self._say(name)
                under_way.create_task(fault())
                await asyncio.sleep(random.uniform(0, self._options.longest_gap / 3))

    async def _heal(self, system):
        """Waits for as long as work moves, so that a slow machine is not taken for a stuck system."""
        least, moved_at, said_at = (math.inf,), 0, -math.inf
        while left := await asyncio.to_thread(evidence.leftovers, system):
            now, remaining = time.monotonic(), (system.bus_count("active"), sum(left.values()))
            if remaining < least:
                least, moved_at = remaining, now
            if now > moved_at + _STUCK_SECONDS or system.has_lost_a_process:
                return
            if now > said_at + _PROGRESS_SECONDS:
                said_at = now
                self._say(f"healing: {_listed(left)}")
            await asyncio.sleep(0.5)

    def _summarize(self, system, found, verdicts):
        counts = {
            "messages": len(self._sent),
            "deliveries": system.bus_count("deliveries"),
            "dead letters": len(found.dead_letters),
            "jobs": len(found.jobs),
            "attempts": len(found.attempts),
            "lapsed leases": len(found.lapses),
            "events": len(found.events),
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

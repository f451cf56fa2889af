"""Recurring jobs: one job for each time that the cron expression names, however many services run."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from bridge.jobs.wire import JobRequest
from bridge.queue.domain import validation
from bridge.queue.domain.submit import names_to_lock, submit
from bridge.queue.domain.validation import Definitions, PreparedCall
from bridge.queue.storage.records import Recurring
from bridge.queue.storage.transaction import Transaction

_NEVER = datetime.fromisoformat("9000-01-01T00:00Z").timestamp()


@dataclass(frozen=True)
class Schedule:
    cron: str
    timezone: str
    call: PreparedCall


def declared(definitions: Definitions) -> dict[str, Schedule]:
    schedules = {}
    for kind, each in definitions.by_kind.items():
        if each.cron:
            call = validation.prepare(JobRequest(kind=kind), definitions)
            if call.unchecked:
                validation.complete(call, definitions, each.keys({}))
            schedules[kind] = Schedule(each.cron, each.timezone, call)
    return schedules


def next_time(cron: str, timezone: str, after: float) -> float:
    # cronsim follows Debian's rules for clock changes only with five fields, so seconds are added here.
    start = datetime.fromtimestamp(after - 60, ZoneInfo(timezone))
    minutes, seconds = CronSim(" ".join(cron.split()[-5:]), start), sorted(CronSim(cron, start).seconds)
    times = (minute.timestamp() + second for minute in minutes for second in seconds)
    return next((time for time in times if time > after), _NEVER)


def register(tx: Transaction, schedules: dict[str, Schedule], definitions: Definitions) -> None:
    """An unchanged schedule keeps its next time, so a run that was missed is made up."""
    tx.lock(definitions.by_kind)
    tx.recurring.delete([kind for kind in definitions.by_kind if kind not in schedules])
    tx.recurring.load(schedules)
    for kind, schedule in schedules.items():
        known = tx.recurring.get(kind)
        if known is None or (known.cron, known.timezone) != (schedule.cron, schedule.timezone):
            next_at = next_time(schedule.cron, schedule.timezone, tx.now)
            tx.recurring.save(Recurring(kind, schedule.cron, schedule.timezone, next_at))


def rewind(tx: Transaction, schedules: dict[str, Schedule]) -> None:
    """Recomputes next times after a step back, unless only one run is skipped: that one has just run."""
    tx.lock(schedules)
    tx.recurring.load(schedules)
    for entry in filter(None, map(tx.recurring.get, schedules)):
        next_at = next_time(entry.cron, entry.timezone, tx.now)
        if entry.next_at > next_time(entry.cron, entry.timezone, next_at):
            entry.next_at = next_at
            tx.recurring.save(entry)


def submit_due(tx: Transaction, schedules: dict[str, Schedule]) -> None:
    """The next time is counted from now, so downtime leads to one run and not to all that were missed."""
    tx.lock({*schedules, *names_to_lock([schedule.call for schedule in schedules.values()])})
    tx.recurring.load(schedules)
    due = [entry for entry in map(tx.recurring.get, schedules) if entry and entry.next_at <= tx.now]
    for entry in due:
        entry.next_at = next_time(entry.cron, entry.timezone, tx.now)
        tx.recurring.save(entry)
    submit(tx, [schedules[entry.id].call for entry in due])

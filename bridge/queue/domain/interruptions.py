"""Decides when crashes and lapsed leases make a job a suspect, and when they fail it.

After a *crash* of its process, a job runs in a process of its own. A *lapse* takes all of a worker's jobs, as
every lost machine does, so the first changes nothing. After a second, a worker runs one such job at a time.

An interruption counts only if the job may have caused it. The others are excused: a crash of a process that
the job may have shared, and a lapse whose worker reports later, and so was only frozen or cut off.
"""

from typing import Literal

from bridge.queue.storage.records import JobRow
from bridge.queue.storage.transaction import Transaction

Interruption = Literal["crash", "shared_crash", "lapse", "excused"]

_MAX_CRASHES = 2
_MAX_LAPSES = 3
_MAX_IN_ALL = 10  # a job that always outlasts a lease that is never renewed is always excused


def of_crash(job: JobRow) -> Interruption:
    return "crash" if job.suspicion else "shared_crash"


def excuse_lapse(tx: Transaction, job: JobRow, attempt: int) -> None:
    """Called when a worker reports on an attempt that is over. It does nothing unless that one lapsed."""
    if job.lapses:
        tx.sql.run("excuse_lapse", seq=job.seq, attempt=attempt)


def count(tx: Transaction, job: JobRow, latest: Interruption) -> str | None:
    """Counts one more. Returns the reason to fail the job, if that was one too many."""
    earlier = tx.sql.column("latest_interruptions", seq=job.seq, limit=job.lapses) if job.lapses else []
    job.lapses += 1
    interruptions = [*earlier, latest]
    if interruptions.count("lapse") >= _MAX_LAPSES - 1:
        job.suspicion = "lapse"
    elif latest != "lapse":
        job.suspicion = "crash"
    if interruptions.count("crash") >= _MAX_CRASHES:
        return f"crashed: its process died {_MAX_CRASHES} times while it ran there alone"
    if interruptions.count("lapse") >= _MAX_LAPSES:
        return f"lease: {_MAX_LAPSES} attempts lost their lease, and their workers had not reported since"
    if job.lapses >= _MAX_IN_ALL:
        return f"lease: {_MAX_IN_ALL} attempts crashed or lost their lease"
    return None

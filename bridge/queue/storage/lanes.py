"""A lane is the claimable jobs of one queue and kind, with the suspects apart from the others.

Its rows tell a claim that the lane may have jobs, and where in the order they start. So a claim visits no
other queue, and does not walk over the dead rows that PostgreSQL keeps for an old snapshot.

Each band of priorities has its own start, or every urgent job would put the dead rows of the others back in
a claim's way. Far priorities share a band, so that a lane has few rows even if no two priorities are equal.
"""

from collections.abc import Iterable

from bridge.queue.storage.records import JobRow, Lane, LaneStart, Offer
from bridge.queue.storage.sql import Sql

_FAR_PRIORITY = 10  # stored rows depend on it
_LAST_PRIORITY = 2**31 - 1


def note_offers(sql: Sql, offers: Iterable[JobRow | Offer], shard: int) -> set[Lane]:
    """Makes each lane start no later than these jobs."""
    firsts: dict[tuple[str, str, bool, int], tuple[int, int]] = {}
    for job in offers:
        key, place = (job.queue, job.kind, job.suspect, job.priority), (job.turn, job.seq)
        if key not in firsts or place < firsts[key]:
            firsts[key] = place
    starts: dict[tuple[str, str, bool, int, int], tuple[int, int, int]] = {}
    for (queue, kind, suspect, priority), place in sorted(firsts.items()):
        starts.setdefault((queue, kind, suspect, shard, _band_of(priority)), (priority, *place))
    sql.write("lower_lanes", [LaneStart(*key, *place) for key, place in starts.items()])
    return {key[:2] for key in starts}


def trim(sql: Sql, queues: set[str]) -> None:
    """Moves the queues' lanes past the jobs that have left. It waits for no lock, so it may come last."""
    if queues:
        locked = sql.rows("lock_lanes", queues=list(queues))
        sql.write("trim_lanes", [LaneStart(*row) for row in locked])
        sql.send()


def _band_of(priority: int) -> int:
    return max(priority, -_FAR_PRIORITY) if priority < _FAR_PRIORITY else _LAST_PRIORITY

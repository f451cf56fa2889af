"""A lane is the claimable jobs of one queue and kind, with the suspects apart from the others.

Its row tells a claim that the lane may have jobs, and where in the order they start. So a claim visits no
other queue, and does not walk over the dead rows that PostgreSQL keeps for an old snapshot.
"""

from collections.abc import Iterable

from bridge.queue.storage.records import JobRow, Lane, LaneStart, Offer
from bridge.queue.storage.sql import Sql


def note_offers(sql: Sql, offers: Iterable[JobRow | Offer], shard: int) -> set[Lane]:
    """Makes each lane start no later than these jobs."""
    starts: dict[tuple[str, str, bool], tuple[int, int]] = {}
    for job in offers:
        lane, place = (job.queue, job.kind, job.suspect), (job.priority, job.seq)
        if lane not in starts or place < starts[lane]:
            starts[lane] = place
    sql.write("lower_lanes", sorted(LaneStart(*lane, shard, *place) for lane, place in starts.items()))
    return {(queue, kind) for queue, kind, _ in starts}


def trim(sql: Sql, queues: set[str]) -> None:
    """Moves the queues' lanes past the jobs that have left. It waits for no lock, so it may come last."""
    if queues:
        locked = sql.rows("lock_lanes", queues=list(queues))
        sql.write("trim_lanes", [LaneStart(*row) for row in locked])
        sql.send()

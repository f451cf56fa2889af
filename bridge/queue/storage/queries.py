"""The named queries of `domain/` and `background/`. A lane is the jobs of one queue and one kind."""

from bridge.queue.storage.reading import JOB_VIEW
from bridge.queue.storage.schema import IN_A_SLOT, OFFERED, RATE_LIMITED
from bridge.queue.storage.sql import Sql, next_lane
from bridge.queue.storage.tables import JOB_COLUMNS

# Claims
# This skips through the index from lane to lane, and merges the first jobs of the lanes that are wanted.
# So a lane that is paused, or meant for other workers, costs one seek however many jobs it has.
CLAIM_CANDIDATES = f"""
    WITH RECURSIVE lanes AS (
        SELECT * FROM (SELECT queue, kind FROM queue_jobs WHERE {OFFERED} ORDER BY queue, kind LIMIT 1) AS one
        UNION ALL
        SELECT job.queue, job.kind FROM lanes CROSS JOIN queue_jobs job WHERE job.seq = {next_lane(OFFERED)})
    SELECT job.priority, job.seq, job.rate_key, job.size, job.lapses FROM lanes CROSS JOIN queue_jobs job
    WHERE (:any_queue OR lanes.queue IN texts(:queues)) AND (:any_kind OR lanes.kind IN texts(:kinds))
    AND lanes.queue NOT IN (SELECT queue FROM queue_paused) AND job.seq IN each[
        SELECT seq FROM queue_jobs WHERE {OFFERED} AND queue = lanes.queue AND kind = lanes.kind
        AND (:suspects OR lapses = 0) AND (priority, seq) > (:priority, :seq)
        ORDER BY priority, seq LIMIT :limit]
    ORDER BY job.priority, job.seq LIMIT :limit"""
START_JOBS = f"""
    UPDATE queue_jobs SET status = 'running', attempt = attempt + 1, worker = :worker,
        started_at = :now, due_at = :until, coalesce_key = NULL
    WHERE seq IN each[
        SELECT seq FROM queue_jobs WHERE seq IN numbers(:seqs) AND status = 'ready' FOR UPDATE SKIP LOCKED]
    RETURNING {JOB_VIEW}"""

# Coalescing and concurrency
LOCK_COALESCING_JOBS = f"""
    SELECT {JOB_COLUMNS} FROM queue_jobs job
    WHERE seq IN each[SELECT seq FROM queue_jobs WHERE coalesce_key IN texts(:keys)]
    ORDER BY seq FOR UPDATE"""
LOCK_FIRST_BLOCKED = f"""
    SELECT {JOB_COLUMNS} FROM texts(:slots) AS wanted CROSS JOIN queue_jobs job WHERE job.seq IN each[
        SELECT seq FROM queue_jobs WHERE {IN_A_SLOT} AND slot = wanted.value AND status = 'blocked'
        ORDER BY priority, seq LIMIT :room]
    FOR UPDATE OF job"""
SET_POLICIES = """UPDATE queue_jobs SET policies = :policies, slot = :slot, rate_key = :rate_key
    WHERE seq = :seq"""

# Rate limits
_IN_THE_LANE = f"""SELECT seq FROM queue_jobs WHERE {RATE_LIMITED} AND rate_key = lanes.rate_key
    AND queue = lanes.queue AND kind = lanes.kind"""
# Each queue and kind gets an offer of its own: one that is paused or has no worker must not hold up the rest.
# Only some claims take suspects, so the first jobs that are not suspects are offered too.
JOBS_TO_OFFER = f"""
    WITH RECURSIVE lanes AS (
        SELECT job.rate_key, job.queue, job.kind FROM texts(:keys) AS wanted CROSS JOIN queue_jobs job
        WHERE job.seq = (
            SELECT seq FROM queue_jobs WHERE {RATE_LIMITED} AND rate_key = wanted.value
            ORDER BY queue, kind LIMIT 1)
        UNION ALL
        SELECT job.rate_key, job.queue, job.kind FROM lanes CROSS JOIN queue_jobs job
        WHERE job.seq = {next_lane(f"{RATE_LIMITED} AND rate_key = lanes.rate_key")})
    SELECT job.seq, job.rate_key, job.parked FROM lanes CROSS JOIN queue_jobs job WHERE job.seq IN each[
        SELECT * FROM ({_IN_THE_LANE} ORDER BY priority, seq LIMIT :room) AS first_of_all UNION
        SELECT * FROM ({_IN_THE_LANE} AND lapses = 0 ORDER BY priority, seq LIMIT :room) AS first_others]"""
SET_PARKED = """
    UPDATE queue_jobs SET parked = :parked WHERE seq IN each[
        SELECT seq FROM queue_jobs WHERE seq IN numbers(:seqs) AND status = 'ready' FOR UPDATE SKIP LOCKED]
    RETURNING seq"""
RATES_DUE_AN_OFFER = "SELECT id FROM queue_rates WHERE offer_at <= :now ORDER BY offer_at LIMIT :limit"
NEXT_OFFER_TIME = "SELECT min(offer_at) FROM queue_rates WHERE offer_at IS NOT NULL"
POLICIES_OF_JOB = "SELECT policies FROM queue_jobs WHERE seq = :seq"

# Batches
IDLE_BATCHES = """SELECT id FROM queue_batches WHERE status = 'open' AND pending = 0 AND active_at <= :since
    LIMIT :limit"""
BATCH_DETAILS = "SELECT id, metadata, callbacks FROM queue_batch_details WHERE id IN texts(:ids)"

# Paused queues
RESUME_QUEUE = "DELETE FROM queue_paused WHERE queue = :queue"
READY_KINDS = "SELECT kind FROM queue_counts WHERE status = 'ready' AND queue = :queue"

# Due times and leases
NEXT_DUE_TIMES = """SELECT
    (SELECT min(due_at) FROM queue_jobs WHERE due_at IS NOT NULL),
    (SELECT min(next_at) FROM queue_recurring WHERE id IN texts(:kinds)),
    (SELECT min(offer_at) FROM queue_rates WHERE offer_at IS NOT NULL)"""
DUE_JOBS = "SELECT seq FROM queue_jobs WHERE due_at <= :now ORDER BY due_at, seq LIMIT :limit"
EXTEND_LEASES = """UPDATE queue_jobs SET due_at = :until WHERE seq IN each[
    SELECT seq FROM queue_jobs WHERE due_at < :until AND status = 'running'
    FOR UPDATE SKIP LOCKED]"""
# Every service runs this after the clock steps forward, so a second run must not add the step again.
MOVE_LEASES_FORWARD = """UPDATE queue_jobs
    SET due_at = CASE WHEN due_at <= :now THEN due_at + :step ELSE :until END
    WHERE due_at < :until AND status = 'running'"""
# Any other job that is due in this span was given its time while the clock was right.
MOVE_JOBS_BACK = """UPDATE queue_jobs SET due_at = due_at - :back,
        run_at = CASE WHEN run_at > :now THEN run_at - :back ELSE run_at END,
        created_at = CASE WHEN created_at > :now THEN created_at - :back ELSE created_at END
    WHERE due_at > :earliest AND due_at < :latest
    AND (attempt > 0 OR created_at > :now OR policies LIKE :debounced)"""
DEBOUNCED = '%"debounce":%'
MOVE_OFFERS_BACK = "UPDATE queue_rates SET offer_at = :now WHERE offer_at > :now AND offer_at - per > :now"
NEWEST_JOB_TIME = "SELECT created_at FROM queue_jobs WHERE seq = (SELECT max(seq) FROM queue_jobs)"


def write_nothing(sql: Sql) -> None:
    """Makes the commit write to the disk, and leaves no trace. No queue has an empty name."""
    pause_queue(sql, "")
    sql.run(RESUME_QUEUE, queue="")


def add_batch_details(sql: Sql, batch_id: str, metadata: str, callbacks: str) -> None:
    sql.insert("queue_batch_details", ("id", "metadata", "callbacks"), [(batch_id, metadata, callbacks)])


def pause_queue(sql: Sql, queue: str) -> None:
    sql.insert("queue_paused", ("queue",), [(queue,)], "ON CONFLICT DO NOTHING")

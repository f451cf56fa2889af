-- The web page's queries. Callers' JSON is read as text, since a browser would round its numbers.

-- name: job_details
SELECT seq, id AS job_id, kind, queue, tenant, status, reason, priority, turn, attempt, failures, max_attempts, timeout,
    worker, batch_id, slot, rate_key, policies, created_at, started_at, due_at, ended_at, callback_of,
    CASE WHEN status <> 'running' THEN expires_at END AS expires_at,
    cancelled_at IS NOT NULL AS cancelling, cancelled_at, parent_id, waits_for,
    substr(args, 1, :length) AS args, substr(later_calls, 1, :length) AS calls,
    substr(result, 1, :length) AS result
FROM queue_jobs WHERE seq = :seq

-- name: step_summaries
SELECT position, type, substr(name, 1, :length) AS name, status, child_id, child_kind, until, created_at, ended_at,
    CASE WHEN status = 'succeeded' THEN substr(result, 1, :length) END AS result
FROM queue_steps WHERE job_id = :job_id ORDER BY position

-- name: newest_job_ids
SELECT seq, id FROM queue_requests WHERE seq < :before ORDER BY seq DESC LIMIT :limit

-- name: correlation_ids_of_job
SELECT correlation_id FROM queue_correlations WHERE seq = :seq ORDER BY 1 LIMIT :limit

-- name: slot_details
SELECT "group", "key", "limit", held FROM queue_slots WHERE id = :slot

-- name: rate_details
SELECT "group", "key", "limit", per, starts FROM queue_rates WHERE id = :id

-- name: ahead_in_slot
SELECT count(*) FROM (
    SELECT 1 FROM queue_pending WHERE slot = :slot AND status = 'blocked'
    AND (blocked_priority, turn, seq) < ((SELECT blocked_priority FROM queue_pending WHERE seq = :seq), :turn, :seq)
    ORDER BY blocked_priority, turn, seq LIMIT :limit) AS ahead

-- name: running_by_worker
SELECT worker, count(*) FROM queue_running WHERE seq > 0 AND worker IS NOT NULL GROUP BY worker

-- name: outcomes_by_minute
SELECT minute, outcome, sum(count) FROM queue_outcomes WHERE minute >= :first GROUP BY 1, 2

-- name: workers_known
-- A service that was killed may not have recorded a worker's last calls, but a claim proves one of them.
SELECT name, max(seen_at) AS seen_at, max(takes) AS takes FROM (
    SELECT id AS name, seen_at, takes FROM queue_workers WHERE left_at IS NULL OR seen_at > left_at
    UNION ALL
    SELECT worker, max(started_at), NULL FROM queue_running WHERE seq > 0 AND worker IS NOT NULL GROUP BY worker
) AS sightings GROUP BY name ORDER BY name

-- name: busiest_slots
SELECT id, "group", "key", "limit", held, blocked FROM queue_slots WHERE contended
ORDER BY blocked DESC, id DESC LIMIT :limit

-- name: schedules
SELECT id AS kind, cron, timezone, next_at FROM queue_recurring ORDER BY next_at, id

-- name: lanes_in_use
SELECT queue, kind FROM queue_counts GROUP BY queue, kind HAVING sum(count) > 0

-- name: job_summaries
-- SQLite reads a whole value to give its start, so large arguments get no preview.
SELECT id AS job_id, kind, queue, tenant, status, attempt, created_at, ended_at, size, substr(error, 1, :length) AS error,
    error_type, reason, cancelled_at IS NOT NULL AS cancelling, progress,
    CASE WHEN size <= :largest THEN substr(args, 1, :length) END AS args
FROM queue_jobs WHERE seq = ANY(:seqs) ORDER BY seq DESC

-- name: batch_ids_like
SELECT id FROM queue_batches WHERE id LIKE :pattern LIMIT 1

-- name: ended_members_by_status
SELECT status, count(*) FROM queue_ended
WHERE seq = ANY(ARRAY(SELECT seq FROM queue_requests WHERE batch_id = :batch_id)) GROUP BY status

-- name: running_slot_holders
SELECT slot, job_id, kind, 'running' AS status FROM (
    SELECT seq, slot, id AS job_id, kind, row_number() OVER (PARTITION BY slot ORDER BY priority, seq) AS place
    FROM queue_requests WHERE seq = ANY(ARRAY(SELECT seq FROM queue_running WHERE seq > 0)) AND slot = ANY(:slots)
) AS holders WHERE place <= :most ORDER BY seq

-- name: ahead_in_rate
-- Jobs in other queues share the limit too, but come in no known order.
SELECT count(*) FROM (
    SELECT priority, turn, seq FROM queue_pending WHERE status = 'ready' AND rate_key = :rate_key AND queue = :queue
    ORDER BY kind, suspect, priority, turn, seq LIMIT :limit) AS line
WHERE (priority, turn, seq) < (:priority, :turn, :seq)

-- name: batch_metadata
SELECT id, metadata FROM queue_batch_details WHERE id < :before ORDER BY id DESC LIMIT :limit

-- name: ready_by_tenant
-- It counts in the index, and reads only the first job of each line.
SELECT turn_of, sum(jobs), min((
    SELECT run_at FROM queue_pending WHERE status = 'ready' AND queue = line.queue AND priority = line.priority
    AND turn_of = line.turn_of AND kind = line.kind AND parked = line.parked ORDER BY turn LIMIT 1))
FROM (
    SELECT queue, priority, turn_of, kind, parked, count(*) AS jobs FROM queue_pending
    WHERE status = 'ready' AND turn_of IS NOT NULL GROUP BY queue, priority, turn_of, kind, parked) AS line
WHERE turn_of <> '' GROUP BY turn_of

-- name: blocked_by_tenant
SELECT turn_of, sum(jobs), min((
    SELECT run_at FROM queue_pending WHERE status = 'blocked' AND slot = line.slot
    AND blocked_priority = line.blocked_priority AND turn_of = line.turn_of ORDER BY turn LIMIT 1))
FROM (
    SELECT slot, blocked_priority, turn_of, count(*) AS jobs FROM queue_pending
    WHERE status = 'blocked' AND turn_of IS NOT NULL GROUP BY slot, blocked_priority, turn_of) AS line
WHERE turn_of <> '' GROUP BY turn_of

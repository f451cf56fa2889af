-- Loading and storing jobs. `queue_jobs` is the view that joins a job's rows.

-- name: load_jobs
SELECT seq, id, kind, queue, priority, max_attempts, retry_delay, created_at, run_at, batch_id, policies, tenant,
    max_retry_delay, slot, rate_key, job_order, declaration, size, status, due_at, turn, coalesce(tenant, ''), expires_at,
    attempt, failures, lapses, suspicion, worker, started_at, ended_at, reason, error, error_type, collected, cancelled_at, sheddable, parked,
    coalesce_key, awaited, waits_for
FROM queue_jobs WHERE seq = ANY(:seqs) ORDER BY seq

-- name: job_args
SELECT id, kind, args FROM queue_requests WHERE seq = ANY(:seqs)

-- name: job_orders
SELECT seq, job_order FROM queue_requests WHERE seq = ANY(:seqs)

-- name: policies_of_job
SELECT policies FROM queue_requests WHERE seq = :seq

-- name: id_of_job
SELECT id FROM queue_requests WHERE seq = :seq

-- name: declarations_in_use
SELECT DISTINCT kind, declaration FROM queue_requests WHERE seq >= :since

-- name: outdated_jobs
-- Sorted, its rows put the running jobs first, and the others by priority and age.
SELECT status <> 'running', priority, seq, size FROM queue_jobs
WHERE seq = ANY(:seqs) AND coalesce(declaration, '') <> :declaration

-- name: coalescing_jobs
SELECT seq FROM queue_pending WHERE coalesce_key = ANY(:keys)

-- name: replace_requests
INSERT INTO queue_requests VALUES :rows
ON CONFLICT (seq) DO UPDATE SET args = excluded.args, job_order = excluded.job_order,
    policies = excluded.policies, slot = excluded.slot, rate_key = excluded.rate_key, declaration = excluded.declaration

-- name: set_parked
UPDATE queue_pending SET parked = :parked WHERE seq = ANY(ARRAY(
    SELECT seq FROM queue_pending WHERE seq = ANY(:seqs) AND status = 'ready' FOR UPDATE SKIP LOCKED))
RETURNING queue, kind, suspect, priority, turn, seq

-- name: lock_lanes
SELECT queue, kind, suspect, shard, band, priority, turn, seq FROM queue_lanes
WHERE queue = ANY(:queues) FOR UPDATE SKIP LOCKED

-- name: latest_interruptions
SELECT interruption FROM queue_errors WHERE seq = :seq AND interruption IS NOT NULL
ORDER BY attempt DESC LIMIT :limit

-- name: excuse_lapse
UPDATE queue_errors SET interruption = 'excused' WHERE seq = :seq AND attempt = :attempt AND interruption = 'lapse'

-- name: trim_errors
DELETE FROM queue_errors WHERE seq = :seq AND attempt <= (
    SELECT attempt FROM queue_errors WHERE seq = :seq ORDER BY attempt DESC LIMIT 1 OFFSET :kept)

-- name: save_progress
INSERT INTO queue_progress VALUES :rows
ON CONFLICT (seq) DO UPDATE SET attempt = excluded.attempt, progress = excluded.progress

-- name: add_trace_links
-- It keeps MAX_TRACE_LINKS of them, which take 56 characters each.
INSERT INTO queue_trace_links AS stored VALUES :rows
ON CONFLICT (seq) DO UPDATE SET traceparents = substr(stored.traceparents || excluded.traceparents, 1, 128 * 56)
WHERE length(stored.traceparents) < 128 * 56 AND strpos(stored.traceparents, excluded.traceparents) = 0

-- name: insert_correlations
INSERT INTO queue_correlations VALUES :rows
ON CONFLICT DO NOTHING

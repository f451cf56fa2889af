-- Reading jobs, batches and counts for the API. A filter that is null matches every job.

-- name: job_views
SELECT id, kind, queue, status, attempt, args, collected, later_calls, result, error, error_type,
    reason, batch_id, callback_of, correlation_id, priority, max_attempts, timeout, slot, rate_key, suspicion,
    created_at, run_at, started_at, ended_at, traceparent, tracestate, trace_links, traceback, progress,
    cancelled_at, tenant, parent_id, waits_for, policies
FROM queue_jobs WHERE seq = ANY(:seqs) ORDER BY seq DESC

-- name: job_statuses
SELECT id AS job_id, status, error, error_type, reason FROM queue_jobs WHERE seq = ANY(:seqs)

-- name: failed_attempts
SELECT attempt, worker, error, error_type, traceback, started_at, ended_at FROM queue_errors WHERE seq = :seq
ORDER BY attempt DESC LIMIT :limit

-- name: matching_jobs
SELECT seq, size, status FROM queue_jobs job WHERE seq = ANY(:seqs) AND status = ANY(:statuses)
AND kind = coalesce(:kind, kind) AND queue = coalesce(:queue, queue)
AND (CAST(:tenant AS text) IS NULL OR tenant = :tenant) AND (CAST(:batch_id AS text) IS NULL OR batch_id = :batch_id)
AND (CAST(:parent_id AS text) IS NULL OR parent_id = :parent_id)
AND (CAST(:error_type AS text) IS NULL OR error_type = :error_type)
AND (CAST(:key AS text) IS NULL
    OR slot IS NOT NULL AND coalesce(CAST(policies AS json) -> 'concurrency' ->> 'key', '') = :key)
AND (CAST(:group AS text) IS NULL OR CAST(policies AS json) -> 'concurrency' ->> 'group' = :group)
AND (CAST(:correlation_id AS text) IS NULL
    OR (SELECT true FROM queue_correlations WHERE seq = job.seq AND correlation_id = :correlation_id))
ORDER BY seq DESC

-- name: job_counts
SELECT status, sum(count) FROM queue_counts WHERE status = ANY(:statuses)
AND kind = coalesce(:kind, kind) AND queue = coalesce(:queue, queue) GROUP BY status HAVING sum(count) > 0

-- name: newest_seqs
SELECT seq FROM queue_requests WHERE seq < :before ORDER BY seq DESC LIMIT :limit

-- name: first_members
-- A range, not `=`, keeps PostgreSQL on the index by batch.
SELECT seq, size FROM queue_jobs WHERE batch_id <= :batch_id AND (batch_id, seq) > (:batch_id, :after)
ORDER BY batch_id, seq LIMIT :limit

-- name: member_results
SELECT id, kind, status, args, result, error, error_type FROM queue_jobs
WHERE seq = ANY(:seqs) ORDER BY seq

-- name: batch_view
SELECT id, status, created_at, active_at, pending, completed, failed, ended_at, reason,
    (SELECT metadata FROM queue_batch_details WHERE id = batch.id)
FROM queue_batches batch WHERE id = :id

-- name: newest_batches
SELECT id, status, created_at, active_at, pending, completed, failed, ended_at, reason,
    (SELECT metadata FROM queue_batch_details WHERE id = batch.id)
FROM queue_batches batch WHERE id < :before ORDER BY id DESC LIMIT :limit

-- name: newest_batches_by_status
-- A range, not `=`, keeps PostgreSQL on the index by status.
SELECT id, status, created_at, active_at, pending, completed, failed, ended_at, reason,
    (SELECT metadata FROM queue_batch_details WHERE id = batch.id)
FROM queue_batches batch WHERE status >= :status AND (status, id) < (:status, :before)
ORDER BY status DESC, id DESC LIMIT :limit

-- name: counts_by_queue
SELECT queue, status, sum(count) FROM queue_counts GROUP BY queue, status HAVING sum(count) > 0

-- name: count_ready_lanes
SELECT count(*) FROM (
    SELECT 1 FROM queue_counts WHERE status = 'ready' GROUP BY queue, kind HAVING sum(count) > 0) AS lanes

-- name: earliest_due_times
-- The jobs that came first include those that their priority starves, but may all be parked.
-- The jobs that are next to be claimed never are. A range, not `=`, keeps PostgreSQL off the primary key.
SELECT queue,
    (SELECT min(run_at) FROM (
        SELECT run_at, parked FROM queue_pending WHERE seq > 0 AND status = lane.status AND queue = lane.queue
        AND kind BETWEEN lane.kind AND lane.kind ORDER BY kind, seq LIMIT :reach) AS came_first WHERE NOT parked),
    (SELECT min(run_at) FROM (
        SELECT run_at FROM queue_pending WHERE status = 'ready' AND NOT parked AND queue = lane.queue
        AND kind = lane.kind ORDER BY suspect, priority, turn, seq LIMIT :reach) AS claimed_next)
FROM (
    SELECT status, queue, kind FROM queue_counts
    WHERE status = 'ready' AND queue NOT IN (SELECT queue FROM queue_paused)
    GROUP BY status, queue, kind HAVING sum(count) > 0) AS lane

-- name: outcomes_ever
SELECT kind, outcome, sum(count) FROM queue_outcomes WHERE minute = 0 GROUP BY kind, outcome

-- name: selected_jobs
SELECT seqs, EXISTS (SELECT 1 FROM queue_selections WHERE id = :id AND part = :part + 1)
FROM queue_selections WHERE id = :id AND part = :part

-- name: prune_selections
DELETE FROM queue_selections WHERE id < :id

-- name: empty_selection
UPDATE queue_selections SET seqs = '[]' WHERE id = :id AND part = :part

-- Finding and reading many jobs. A filter that is null matches every job.
-- Some conditions are ranges in place of `=`. Where a value is common, PostgreSQL would walk the primary key.

-- name: seqs_by_correlation_id
SELECT seq FROM queue_correlations
WHERE correlation_id >= :correlation_id AND (correlation_id, seq) < (:correlation_id, :before)
ORDER BY correlation_id DESC, seq DESC LIMIT :limit

-- name: seqs_by_batch
SELECT seq FROM queue_requests WHERE batch_id >= :batch_id AND (batch_id, seq) < (:batch_id, :before)
ORDER BY batch_id DESC, seq DESC LIMIT :limit

-- name: seqs_by_parent
SELECT seq FROM queue_requests WHERE parent_id >= :parent_id AND (parent_id, seq) < (:parent_id, :before)
ORDER BY parent_id DESC, seq DESC LIMIT :limit

-- name: blocked_seqs_by_key
SELECT job.seq FROM queue_slots wanted, LATERAL (
    SELECT seq FROM queue_pending WHERE slot = wanted.id AND status = 'blocked' ORDER BY blocked_priority, turn, seq) AS job
WHERE contended AND "key" = coalesce(:key, "key") AND "group" = coalesce(:group, "group") AND job.seq + 0 < :before
ORDER BY 1 DESC LIMIT :limit

-- name: seqs_by_lane
-- The counts say where to look, so a rare status or kind costs no scan.
WITH lanes AS (
    SELECT status, queue, kind FROM queue_counts
    WHERE status = ANY(:statuses) AND kind = coalesce(:kind, kind) AND queue = coalesce(:queue, queue)
    GROUP BY status, queue, kind HAVING sum(count) > 0)
SELECT job.seq, lanes.status FROM lanes, LATERAL (
    SELECT seq FROM queue_pending WHERE seq > 0 AND status = lanes.status AND queue = lanes.queue
    AND kind >= lanes.kind AND (kind, seq) < (lanes.kind, :before) ORDER BY kind DESC, seq DESC LIMIT :limit) AS job
UNION ALL
SELECT job.seq, lanes.status FROM lanes, LATERAL (
    SELECT seq FROM queue_ended WHERE seq > 0 AND status = lanes.status AND queue = lanes.queue
    AND kind >= lanes.kind AND (kind, seq) < (lanes.kind, :before) ORDER BY kind DESC, seq DESC LIMIT :limit) AS job
UNION ALL (
    SELECT seq, 'running' FROM queue_running job
    WHERE EXISTS (SELECT FROM lanes WHERE status = 'running') AND seq < :before
    AND (SELECT kind = coalesce(:kind, kind) AND queue = coalesce(:queue, queue) FROM queue_requests WHERE seq = job.seq)
    ORDER BY seq DESC LIMIT :limit)
ORDER BY 1 DESC LIMIT :limit

-- name: longest_waiting_in_each_lane
-- Of the first jobs of each lane, the one that fell due first. The lanes share `reach` between them.
WITH lanes AS (
    SELECT status, queue, kind FROM queue_counts WHERE status IN ('blocked', 'ready')
    GROUP BY status, queue, kind HAVING sum(count) > 0)
SELECT lanes.queue, (SELECT id FROM queue_requests WHERE seq = job.seq), job.run_at FROM lanes, LATERAL (
    SELECT * FROM (
        SELECT seq, run_at FROM queue_pending WHERE seq > 0 AND status = lanes.status AND queue = lanes.queue
        AND kind BETWEEN lanes.kind AND lanes.kind
        ORDER BY kind, seq LIMIT (SELECT 1 + :reach / greatest(count(*), 1) FROM lanes)) AS first
    ORDER BY run_at, seq LIMIT 1) AS job
ORDER BY job.run_at, job.seq

-- name: pending_slot_holders
SELECT slot, (SELECT id FROM queue_requests WHERE seq = job.seq) AS job_id, kind, status, queue,
    queue IN (SELECT queue FROM queue_paused) AS paused
FROM unnest(CAST(:slots AS text[])) AS wanted, LATERAL (
    SELECT * FROM queue_pending WHERE slot = wanted AND (status = 'ready' OR ordered AND status = 'scheduled')
    ORDER BY priority, seq LIMIT :most) AS job
ORDER BY seq

-- Finding and reading many jobs. A filter that is null matches every job.

-- name: seqs_by_correlation_id
SELECT seq FROM queue_correlations WHERE correlation_id = :correlation_id AND seq < :before
ORDER BY seq DESC LIMIT :limit

-- name: seqs_by_batch
SELECT seq FROM queue_requests WHERE batch_id = :batch_id AND seq < :before ORDER BY seq DESC LIMIT :limit

-- name: seqs_by_parent
SELECT seq FROM queue_requests WHERE parent_id = :parent_id AND seq < :before ORDER BY seq DESC LIMIT :limit

-- name: blocked_seqs_by_key
SELECT seq FROM queue_pending INDEXED BY queue_pending_blocked WHERE status = 'blocked' AND seq < :before
AND slot IN (
    SELECT id FROM queue_slots WHERE contended AND "key" = coalesce(:key, "key") AND "group" = coalesce(:group, "group"))
ORDER BY seq DESC LIMIT :limit

-- name: seqs_by_lane
-- The counts say where to look, so a rare status or kind costs no scan.
WITH lanes AS (
    SELECT status, queue, kind FROM queue_counts
    WHERE status = ANY(:statuses) AND kind = coalesce(:kind, kind) AND queue = coalesce(:queue, queue)
    GROUP BY status, queue, kind HAVING sum(count) > 0)
SELECT job.seq, lanes.status FROM lanes CROSS JOIN queue_pending job WHERE job.seq IN (
    SELECT seq FROM queue_pending WHERE seq > 0 AND status = lanes.status AND queue = lanes.queue
    AND kind = lanes.kind AND seq < :before ORDER BY seq DESC LIMIT :limit)
UNION ALL
SELECT job.seq, lanes.status FROM lanes CROSS JOIN queue_ended job WHERE job.seq IN (
    SELECT seq FROM queue_ended WHERE seq > 0 AND status = lanes.status AND queue = lanes.queue
    AND kind = lanes.kind AND seq < :before ORDER BY seq DESC LIMIT :limit)
UNION ALL
SELECT * FROM (
    SELECT seq, 'running' FROM queue_running CROSS JOIN queue_requests USING (seq)
    WHERE EXISTS (SELECT 1 FROM lanes WHERE status = 'running') AND queue_running.seq < :before
    AND kind = coalesce(:kind, kind) AND queue = coalesce(:queue, queue)
    ORDER BY queue_running.seq DESC LIMIT :limit)
ORDER BY 1 DESC LIMIT :limit

-- name: longest_waiting_in_each_lane
-- Of the first jobs of each lane, the one that fell due first. The lanes share `reach` between them.
WITH lanes AS (
    SELECT status, queue, kind FROM queue_counts WHERE status IN ('blocked', 'ready')
    GROUP BY status, queue, kind HAVING sum(count) > 0)
SELECT job.queue, (SELECT id FROM queue_requests WHERE seq = job.seq), job.run_at
FROM lanes CROSS JOIN queue_pending job WHERE job.seq = (
    SELECT seq FROM (
        SELECT seq, run_at FROM queue_pending WHERE seq > 0 AND status = lanes.status AND queue = lanes.queue
        AND kind = lanes.kind ORDER BY seq LIMIT (SELECT 1 + :reach / max(count(*), 1) FROM lanes))
    ORDER BY run_at, seq LIMIT 1)
ORDER BY job.run_at, job.seq

-- name: pending_slot_holders
SELECT slot, (SELECT id FROM queue_requests WHERE seq = job.seq) AS job_id, kind, status, queue,
    queue IN (SELECT queue FROM queue_paused) AS paused
FROM json_each(:slots) AS wanted CROSS JOIN queue_pending job WHERE job.seq IN (
    SELECT seq FROM queue_pending WHERE slot = wanted.value AND (status = 'ready' OR ordered AND status = 'scheduled')
    ORDER BY priority, seq LIMIT :most)
ORDER BY job.seq
